"""The shared memory through which tensors pass between the master and its workers."""

import math
import shutil
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from hetnet.system.errors import BadInputError
from hetnet.system.resources import MEBIBYTE

SHARED_MEMORY = Path("/dev/shm")
Layout = Mapping[str, tuple[tuple[int, ...], torch.dtype]]


def allocate(layout: Layout, shared: bool) -> dict[str, Tensor]:
    """Zeroed tensors that last for the whole run. torch unlinks their files at once, so none can be left behind."""
    needed = sum(math.prod(shape) * dtype.itemsize for shape, dtype in layout.values())
    if shared and SHARED_MEMORY.is_dir() and needed > (free := shutil.disk_usage(SHARED_MEMORY).free):
        size = math.ceil(needed / MEBIBYTE)
        raise BadInputError(
            f"the workers need {size} MB of shared memory, but {SHARED_MEMORY} has {free // MEBIBYTE} MB free; "
            f"enlarge it (docker run --shm-size={size + 64}m) or lower nprocesses"
        )
    tensors = {name: torch.zeros(shape, dtype=dtype) for name, (shape, dtype) in layout.items()}
    return {name: tensor.share_memory_() for name, tensor in tensors.items()} if shared else tensors
