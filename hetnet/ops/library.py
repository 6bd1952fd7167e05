"""Finding the build of the kernels that suits this CPU, and calling it."""

import ctypes
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hetnet.system.errors import BadInputError

CHOICE = "HETNET_KERNELS"  # the environment variable: a build's name, a library's path, or OFF
OFF = "off"
RUNNABLE = {"AVX512": ("avx512", "avx2", "baseline"), "AVX2": ("avx2", "baseline")}  # by what torch finds in the CPU
END = bytes(8)
BAD_INDEX, NO_MEMORY = 1, 2

listener: ContextVar[Callable[[str, Sequence[Any]], None] | None] = ContextVar("listener", default=None)
_chosen: ContextVar[str | None] = ContextVar("chosen", default=None)


class _Entry(NamedTuple):
    address: int
    words: struct.Struct
    signature: str  # a letter for each argument; W is memory that the kernel may write


class Library:
    def __init__(self, name: str, path: str) -> None:
        self.name, self._library = name, ctypes.CDLL(path)
        self.has_bfloat16 = bool(self._library.hetnet_has_bfloat16())
        self._kernels: dict[str, _Entry] = {}

    def entry(self, kernel: str) -> _Entry:
        if kernel not in self._kernels:
            signature = ctypes.CFUNCTYPE(ctypes.c_char_p)((f"hetnet_{kernel}_signature", self._library))()
            address = ctypes.cast(self._library[f"hetnet_{kernel}"], ctypes.c_void_p).value
            words = struct.Struct(b"P" + signature.replace(b"W", b"P"))
            self._kernels[kernel] = _Entry(address or 0, words, signature.decode())
        return self._kernels[kernel]

    def instruction(self, kernel: str, arguments: Sequence[Any]) -> bytes:
        """Tensors and tables become their addresses, and None a null pointer."""
        address, words, _ = self.entry(kernel)
        return words.pack(address, *[arg.data_ptr() if hasattr(arg, "data_ptr") else arg or 0 for arg in arguments])

    def run(self, instructions: bytes) -> None:
        """Run packed instructions, which must end with `END`."""
        status = self._library.hetnet_run(instructions)
        if status == BAD_INDEX:
            raise IndexError("an index, or a choice of action, is out of range")
        if status == NO_MEMORY:
            raise MemoryError("a kernel could not get its working memory")


class Table:
    """Numbers for a kernel to read or write, outside any tensor."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array, self._address = array, int(array.__array_interface__["data"][0])

    def data_ptr(self) -> int:
        return self._address


def table_of(rows: Sequence[Sequence[int]]) -> Table:
    return Table(np.fromiter(chain.from_iterable(rows), np.int64))


def builds() -> dict[str, str]:
    """The paths of the installed builds that this CPU can run, the fastest first."""
    names = RUNNABLE.get(torch.backends.cpu.get_cpu_capability(), ("baseline",))
    specs = {name: find_spec(f"hetnet.ops._{name}") for name in names}
    return {name: spec.origin for name, spec in specs.items() if spec and spec.origin}


@cache
def _load(choice: str | None) -> Library | None:
    choice, paths = choice or os.environ.get(CHOICE), builds()
    choice = choice or next(iter(paths), OFF)
    if choice == OFF:
        return None
    if choice not in paths and not Path(choice).is_file():
        raise BadInputError(f"{CHOICE} is {choice!r}, but here it must be one of {', '.join([*paths, OFF])}")
    return Library(choice, paths.get(choice) or str(Path(choice).resolve()))


def loaded() -> Library | None:
    """The kernels in use; None if the reference implementations run instead."""
    return _load(_chosen.get())


@contextmanager
def using(choice: str) -> Iterator[None]:
    """Inside, this thread takes that build, or `OFF`."""
    token = _chosen.set(choice)
    try:
        yield
    finally:
        _chosen.reset(token)


def serves(*tensors: Tensor | None) -> bool:
    """Whether the kernels can take these: ordinary float32 tensors on the CPU that are not empty."""
    for tensor in tensors:
        if tensor is None:
            continue
        is_ordinary = type(tensor) in (Tensor, nn.Parameter)
        if not (is_ordinary and tensor.dtype is torch.float32 and tensor.is_cpu and tensor.numel()):
            return False
    return loaded() is not None


def call(kernel: str, *arguments: Any) -> None:
    """The arguments are those in `csrc/`. A kernel checks no size, and reads tensors as contiguous."""
    library = loaded()
    assert library is not None
    library.run(library.instruction(kernel, arguments) + END)
    if record := listener.get():
        record(kernel, arguments)
