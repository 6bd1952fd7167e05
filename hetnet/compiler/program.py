"""A recorded program: its steps, the memory that they use, and running them again."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, starmap
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage
from torch.utils._pytree import tree_map, tree_map_only

from hetnet.ops.library import END, Library, Table
from hetnet_envs.support.pulse import pulse
from hetnet_envs.support.records import tensors_of

ALIGNMENT = 64


@dataclass(slots=True, eq=False)
class Block:
    """The memory behind a tensor and its views."""

    size: int
    first: int  # the steps between which it is in use
    last: int
    storage: UntypedStorage | None = None  # its own, if it is older than the recording or has outlived it
    start: int = 0  # otherwise, where it lies in the workspace
    is_constant: bool = False  # it was made from Python numbers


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


class PythonStep(NamedTuple):
    function: Callable[..., Any]
    arguments: Any  # positional and by keyword
    results: list[Place]


class Workspace:
    """Memory for a program's temporary tensors. Programs that run one after another share it."""

    def __init__(self) -> None:
        self.size, self._storage = 0, UntypedStorage(0)

    def lay_out(self, blocks: Sequence[Block]) -> None:
        """A block takes the place of the latest of its size to fall out of use, which is likely still in the cache."""
        events = [(block.first, False, block) for block in blocks] + [(block.last, True, block) for block in blocks]
        free, end = defaultdict[int, list[int]](list), 0
        for _, is_over, block in sorted(events, key=lambda event: event[:2]):
            size = (block.size // ALIGNMENT + 1) * ALIGNMENT
            if is_over:
                free[size].append(block.start)
            elif free[size]:
                block.start = free[size].pop()
            else:
                block.start, end = end, end + size
        self.size = max(self.size, end)

    def storage(self) -> UntypedStorage:
        if self._storage.nbytes() < self.size:
            self._storage = UntypedStorage(self.size)
        return self._storage


class Program:
    def __init__(
        self, library: Library, steps: list[KernelStep | PythonStep], blocks: list[Block], workspace: Workspace
    ) -> None:
        self.library, self.steps, self._workspace = library, steps, workspace
        self._temporary = [block for block in blocks if block.storage is None]
        workspace.lay_out(self._temporary)
        self._calls: list[Callable[[], None]] | None = None

    def listing(self) -> list[str]:
        """Its steps as text, with every constant. Programs that compute the same function have equal listings."""
        return [repr(tree_map(_without_address, list(step))) for step in self.steps]

    def run(self) -> None:
        if self._calls is None:  # linked late, when every program has added to the workspace's size
            self._calls = self._link()
        for run in self._calls:
            run()
            pulse()

    def _link(self) -> list[Callable[[], None]]:
        storage, calls = self._workspace.storage(), list[Callable[[], None]]()
        for block in self._temporary:
            block.storage = storage
        steps: Any
        for kind, steps in groupby(self.steps, type):
            if kind is KernelStep:
                calls.append(partial(self.library.run, b"".join(starmap(self.library.instruction, steps)) + END))
                continue
            for function, *places in steps:
                (arguments, keywords), results = tree_map_only(Place, Place.tensor, places)
                bound = partial(function, *arguments, **keywords)
                calls.append(partial(_run_into, results, bound) if results else bound)
        return calls


def _without_address(argument: Any) -> Any:
    if isinstance(argument, Place):
        return argument.tensor().tolist() if argument.block.is_constant else (argument.offset, argument.shape)
    if isinstance(argument, Table):
        return hash(argument.array.tobytes())
    return argument


def _run_into(results: list[Tensor], function: Callable[[], Any]) -> None:
    copy_into(results, tensors_of(function()))


def copy_into(targets: list[Tensor], sources: list[Tensor]) -> None:
    needed, given = [target.shape for target in targets], [source.shape for source in sources]
    if needed != given:
        raise RuntimeError(
            "every step must give tensors of the same shapes, and an optional one always or never; "
            f"at first they were {[*map(list, needed)]}, and now they are {[*map(list, given)]}"
        )
    torch._foreach_copy_(targets, sources)
