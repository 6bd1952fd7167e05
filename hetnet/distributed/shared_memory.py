"""The shared memory through which tensors pass between the master and its workers."""

import math
import mmap
import os
import tempfile
from collections.abc import Callable, Mapping
from typing import IO

import torch
from torch import Tensor

Layout = Mapping[str, tuple[tuple[int, ...], torch.dtype]]
Allocate = Callable[[Layout], dict[str, Tensor]]
ALIGNMENT = 64


def memory_file() -> IO[bytes]:
    """It has no name, so it cannot be left behind, and on Linux the size of /dev/shm does not limit it."""
    return os.fdopen(os.memfd_create("hetnet"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def map_buffers(layout: Layout, file: int) -> dict[str, Tensor]:
    sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in layout.values()]
    padded = [(size // ALIGNMENT + 1) * ALIGNMENT for size in sizes]
    os.ftruncate(file, sum(padded))
    parts = torch.frombuffer(mmap.mmap(file, sum(padded)), dtype=torch.uint8).split(padded)
    return {
        name: part[:size].view(dtype).view(shape)
        for (name, (shape, dtype)), part, size in zip(layout.items(), parts, sizes, strict=True)
    }


class Buffers(dict[str, Tensor]):
    """Zeroed tensors that last for the whole run, and for each slot an empty file that outlasts its workers."""

    def __init__(self, layout: Layout, slots: int) -> None:
        self.layout, self._file = layout, memory_file()
        self.slot_files = [memory_file() for _ in range(slots)]
        super().__init__(map_buffers(layout, self.fileno()))

    def fileno(self) -> int:
        return self._file.fileno()

    def close(self) -> None:
        for file in (self._file, *self.slot_files):
            file.close()
