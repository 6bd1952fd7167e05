"""The largest sizes that the built-in tasks take."""

MAX_DIM = 64
MAX_AGENTS = 32_768  # of a class; a packet can name twice as many senders
MAX_CROWD = 32  # agents, in tasks that compare every pair of them
MAX_STEPS = 1_000_000


def view_table_bytes(dim: int, radius: int) -> int:
    """The most that `FieldOfView` holds while it is built."""
    return 36 * dim**2 * (2 * radius + 1) ** 2 if radius >= 0 else 0
