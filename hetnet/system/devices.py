"""Which device a worker computes on, and with how many threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hetnet.system.errors import BadInputError
from hetnet.system.identity import worker_info


def require_device(name: str) -> None:
    if name == "cpu":
        return
    count = torch.cuda.device_count()
    if count == 0:
        raise BadInputError(f"device is {name}, but torch {torch.__version__} sees no GPU here; use --device cpu")
    if (torch.device(name).index or 0) >= count:
        raise BadInputError(f"device is {name}, but must be one of the visible GPUs, cuda:0 to cuda:{count - 1}")


def worker_device(name: str) -> torch.device:
    """Plain `cuda` deals the workers out over the visible GPUs."""
    require_device(name)
    if name == "cuda":
        return torch.device("cuda", worker_info().gpu_turn % torch.cuda.device_count())
    return torch.device(name)


@contextmanager
def one_thread() -> Iterator[None]:
    """Run torch on one thread. Workers give the parallelism, and torch's thread pool can hang after a fork."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
