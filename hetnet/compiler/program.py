"""A recorded program: planning its steps and their memory, and running them again."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage
from torch.utils._pytree import tree_map, tree_map_only

from hetnet.compiler.blocking import in_cache_blocks
from hetnet.compiler.simplifying import without_repeats, without_unread
from hetnet.compiler.steps import ALIGNMENT, Block, KernelStep, Loop, Place, PythonStep, Step
from hetnet.ops.library import END, Library, Table
from hetnet_envs.support.pulse import pulse
from hetnet_envs.support.records import tensors_of


class Workspace:
    """Memory for temporary tensors, which programs that run one after another share."""

    def __init__(self) -> None:
        self.unplanned: list[Program] = []
        self._storage = UntypedStorage(0)

    def storage(self) -> UntypedStorage:
        """Enough for every program so far."""
        size = max([program.plan() for program in self.unplanned], default=0)
        self.unplanned.clear()
        if self._storage.nbytes() < size:
            self._storage = UntypedStorage(size)
        return self._storage


def _lifetimes(steps: Sequence[Step | Loop]) -> dict[Block, tuple[int, int]]:
    """For each temporary block, the first and the last call that it must last through."""
    lifetimes: dict[Block, tuple[int, int]] = {}
    now = 0
    for step in steps:
        calls: Sequence[Step] = step.steps if isinstance(step, Loop) else [step]
        own = step.own if isinstance(step, Loop) else ()
        began, ends = now, now + len(calls) - 1
        for call in calls:
            for place in (*call.reads, *call.writes):
                if (block := place.block).is_temporary:
                    first, last = (now, now) if block in own else (began, ends)
                    lifetimes[block] = lifetimes[block][0] if block in lifetimes else first, last
            now += 1
    return lifetimes


def _lay_out(lifetimes: dict[Block, tuple[int, int]]) -> int:
    """A block takes the place of the latest of its size to fall out of use, which is likely still in the cache."""
    events = [(time, is_over, block) for block, ends in lifetimes.items() for is_over, time in enumerate(ends)]
    free, end = defaultdict[int, list[int]](list), 0
    for _, is_over, block in sorted(events, key=itemgetter(0, 1)):
        size = (block.size // ALIGNMENT + 1) * ALIGNMENT
        if is_over:
            free[size].append(block.start)
        elif free[size]:
            block.start = free[size].pop()
        else:
            block.start, end = end, end + size
    return end


class Program:
    def __init__(self, library: Library, steps: list[Step], workspace: Workspace) -> None:
        self.library, self.steps, self._workspace = library, steps, workspace
        workspace.unplanned.append(self)
        self._calls: list[Callable[[], None]] | None = None
        self._tables: list[Table] = []  # that the instructions point to

    def listing(self) -> list[str]:
        """Its steps as text, with every constant. Programs that compute the same function have equal listings."""
        return [repr(tree_map(_without_address, list(step[:2]))) for step in self.steps]

    def run(self) -> None:
        if self._calls is None:  # linked late, since many programs are never run
            self._calls = self._link()
        for run in self._calls:
            run()
            pulse()

    def plan(self) -> int:
        """Optimize the steps, and place their temporary tensors. Returns the bytes that those take."""
        self.planned = in_cache_blocks(without_unread(without_repeats(self.steps)))
        lifetimes = _lifetimes(self.planned)
        self._temporary = list(lifetimes)
        return _lay_out(lifetimes)

    def _link(self) -> list[Callable[[], None]]:
        storage, calls = self._workspace.storage(), list[Callable[[], None]]()
        for block in self._temporary:
            block.storage = storage
        steps: Any
        for in_python, steps in groupby(self.planned, lambda step: type(step) is PythonStep):
            if not in_python:
                calls.append(partial(self.library.run, b"".join(map(self._instruction, steps)) + END))
                continue
            for function, *places in (step[:3] for step in steps):
                (arguments, keywords), results = tree_map_only(Place, Place.tensor, places)
                bound = partial(function, *arguments, **keywords)
                calls.append(partial(_run_into, results, bound) if results else bound)
        return calls

    def _instruction(self, step: KernelStep | Loop) -> bytes:
        if isinstance(step, KernelStep):
            return self.library.instruction(step.kernel, step.arguments)
        words = np.frombuffer(b"".join(map(self._instruction, step.steps)) + END, np.int64)
        strides = np.array([*(stride for of_arguments in step.strides for stride in (0, *of_arguments)), 0])
        self._tables += Table(words), Table(strides)
        return self.library.instruction("repeat", [step.times, len(words), *self._tables[-2:]])


def _without_address(argument: Any) -> Any:
    if isinstance(argument, Place):
        return argument.tensor().tolist() if argument.block.is_constant else (argument.offset, argument.shape)
    if isinstance(argument, Table):
        return hash(argument.array.tobytes())
    if isinstance(argument, torch.Generator):
        # torch hands each operation a new wrapper of the same generator.
        return argument._cdata  # type: ignore[attr-defined]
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
