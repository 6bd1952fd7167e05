"""What a program is made of: steps, and the memory that they read and write."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from hetnet.ops.library import Library

ALIGNMENT = 64


@dataclass(slots=True, eq=False)
class Block:
    """The memory behind a tensor and its views."""

    size: int
    storage: UntypedStorage | None = None  # its own, if it is older than the recording or has outlived it
    start: int = 0  # otherwise, where it lies in the workspace
    is_constant: bool = False  # it was made from Python numbers

    @property
    def is_temporary(self) -> bool:
        """Whether nothing outside the program can see it. Only asked before the program is linked."""
        return self.storage is None


@dataclass(slots=True)
class Place:
    """Stands for a tensor without keeping it alive."""

    block: Block
    dtype: torch.dtype
    offset: int
    shape: Sequence[int]
    strides: Sequence[int]

    def data_ptr(self) -> int:
        assert self.block.storage is not None
        return self.block.storage.data_ptr() + self.block.start + self.offset * self.dtype.itemsize

    def tensor(self) -> Tensor:
        assert self.block.storage is not None
        offset = self.block.start // self.dtype.itemsize + self.offset
        return torch.empty(0, dtype=self.dtype).set_(self.block.storage, offset, self.shape, self.strides)


class KernelStep(NamedTuple):
    kernel: str
    arguments: Sequence[Any]
    reads: list[Place]
    writes: list[Place]  # it may read these too
    is_pointwise: bool  # it takes a type and a size, then each operand with its layout

    @classmethod
    def of(cls, library: Library, kernel: str, arguments: Sequence[Any]) -> "KernelStep":
        entry = library.entry(kernel)
        step = cls(kernel, arguments, [], [], entry.signature == library.entry("copy").signature)
        for argument, code in zip(arguments, entry.signature, strict=True):
            if type(argument) is Place:
                (step.writes if code == "W" else step.reads).append(argument)
        return step


class Effect(Enum):
    """What a call into Python may change, beside its results."""

    NOTHING = auto()
    ARGUMENTS = auto()  # or a random generator
    ANYTHING = auto()


class PythonStep(NamedTuple):
    function: Callable[..., Any]
    arguments: Any  # positional and by keyword
    results: list[Place]
    effect: Effect
    reads: list[Place]
    writes: list[Place]


class Loop(NamedTuple):
    """Kernels that run `times` over. After each time, every argument grows by its stride; a pointer, in bytes."""

    times: int
    steps: list[KernelStep]
    strides: list[list[int]]
    own: set[Block]  # what lasts only for one time round


Step = KernelStep | PythonStep
