"""Which device a worker computes on, and with how many threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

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


def send_to(device: torch.device, tensor: Tensor) -> Tensor:
    """`tensor.to(device)`, but through pinned memory, from which a copy to a GPU does not make the host wait."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@contextmanager
def one_thread() -> Iterator[None]:
    """Run torch on one thread. Workers give the parallelism, and torch's thread pool can hang after a fork."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
