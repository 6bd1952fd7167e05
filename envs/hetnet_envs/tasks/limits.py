"""The largest sizes that the built-in tasks take."""

MAX_DIM = 64
MAX_AGENTS = 512
MAX_STEPS = 1_000_000
