"""Cache blocking: a chain of large steps becomes a loop that takes a few rows at a time through all of them.

What the chain hands from step to step then never leaves the cache. Every row is computed as before, bit for bit.
"""

import math
from collections import Counter
from typing import NamedTuple

from hetnet.compiler.layouts import first_part
from hetnet.compiler.steps import Block, KernelStep, Loop, Place, Step

PART_BYTES = 2**18  # of a loop's largest tensor, so that a few of them fit in a core's own cache
# Kernels whose first argument counts independent rows, with the positions of the arguments that hold those rows.
ROW_ARGUMENTS = {
    "dense": (5, 9),
    "dense_backward": (5, 7, 8, 9),
    "add_context": (3, 4, 5),
    "add_context_backward": (3, 4, 5, 6),
    "pool": (4, 5, 6, 7),
    "pool_backward": (4, 5, 6, 7, 8, 9),
    "categorical_sample": (2, 3, 4),
    "categorical_score": (2, 3, 4, 5),
    "categorical_score_backward": (2, 3, 4, 5, 6),
}
BFLOAT16_ROWS = 128  # a weight's gradient is summed in blocks of so many, and its rounding depends on where they end


class Window(NamedTuple):
    """The bytes of a block that a loop uses the first time round, and how far they move each time."""

    start: int
    end: int
    stride: int
    is_written: bool

    def joined(self, other: "Window") -> "Window | None":
        """None if one time round could then touch what another one writes."""
        start, end = min(self.start, other.start), max(self.end, other.end)
        stride = self.stride if self.stride == other.stride else -1
        if (is_written := self.is_written or other.is_written) and end - start > stride:
            return None
        return Window(start, end, stride, is_written)


class Part(NamedTuple):
    """A step on the first of its equal parts."""

    step: KernelStep
    strides: list[int]
    windows: list[tuple[Block, Window]]


def _part_of(step: KernelStep, times: int) -> Part | None:
    arguments, strides = list(step.arguments), [0] * len(step.arguments)
    spans: dict[int, int] = {}  # by position: the elements from a part's first to its last
    counted_at = 1 if step.is_pointwise else 0
    if (not counted_at and step.kernel not in ROW_ARGUMENTS) or arguments[counted_at] % times:
        return None
    arguments[counted_at] //= times
    for at in (2, 4, 6, 8) if counted_at else ROW_ARGUMENTS[step.kernel]:
        if arguments[at] is None:
            continue
        if not counted_at:
            spans[at] = moves = math.prod(arguments[at].shape) // times
        elif part := first_part(arguments[at + 1], times):
            arguments[at + 1], spans[at], moves = part
        else:
            return None
        strides[at] = moves * arguments[at].dtype.itemsize if moves else 0
    if step.kernel == "dense_backward":
        strides[-1] = 1  # `resumes`: later parts add to the weight's gradient
        if arguments[4] and arguments[0] % BFLOAT16_ROWS:
            return None
    windows = [
        (place.block, _window(place, spans.get(at), strides[at], step))
        for at, place in enumerate(arguments)
        if type(place) is Place
    ]
    return Part(step._replace(arguments=arguments), strides, windows)


def _window(place: Place, span: int | None, stride: int, step: KernelStep) -> Window:
    is_written, size = any(place is written for written in step.writes), place.dtype.itemsize
    if span is None:
        return Window(0, place.block.size, 0, is_written)
    return Window(place.offset * size, (place.offset + span) * size, stride, is_written)


class _Chain:
    def __init__(self, times: int) -> None:
        self.times = times
        self.steps: list[KernelStep] = []
        self.parts: list[Part] = []
        self.windows: dict[Block, Window] = {}

    def take(self, step: KernelStep) -> bool:
        """Add the step, if it can be split as the others are."""
        if _largest(step) > 2 * PART_BYTES * self.times or not (part := _part_of(step, self.times)):
            return False
        changed: dict[Block, Window] = {}
        for block, window in part.windows:
            known = changed.get(block) or self.windows.get(block)
            if not (joined := known.joined(window) if known else window):
                return False
            changed[block] = joined
        self.windows |= changed
        self.steps.append(step)
        self.parts.append(part)
        return True

    def is_independent_of(self, step: KernelStep) -> bool:
        reads_result = any(place.block in self.windows and self.windows[place.block].is_written for place in step.reads)
        return not reads_result and not any(place.block in self.windows for place in step.writes)

    def close(self, uses: Counter[Block]) -> list[Step | Loop]:
        """A block that only this loop uses shrinks to one part, which every time round uses again."""
        if len(self.steps) < 2:
            return [*self.steps]
        inside = Counter(block for part in self.parts for block, _ in part.windows)
        own = {
            block
            for block, window in self.windows.items()
            if block.is_temporary and inside[block] == uses[block] and window.stride > 0
        }
        for block in own:
            block.size = self.windows[block].end
        for part in self.parts:
            for at, argument in enumerate(part.step.arguments):
                if type(argument) is Place and argument.block in own:
                    part.strides[at] = 0
        return [Loop(self.times, [part.step for part in self.parts], [part.strides for part in self.parts], own)]


def _largest(step: KernelStep) -> int:
    return max((math.prod(place.shape) * place.dtype.itemsize for place in (*step.reads, *step.writes)), default=0)


def _begin(step: KernelStep) -> _Chain | None:
    times = 1 << max(0, (_largest(step) // PART_BYTES).bit_length() - 1)
    while times > 1:
        if (chain := _Chain(times)).take(step):
            return chain
        times //= 2
    return None


def in_cache_blocks(steps: list[Step]) -> list[Step | Loop]:
    uses = Counter(place.block for step in steps for place in (*step.reads, *step.writes))
    ordered: list[Step | Loop] = []
    chain: _Chain | None = None
    for step in steps:
        if chain and type(step) is KernelStep:
            is_small_aside = _largest(step) < PART_BYTES // 4 and chain.is_independent_of(step)
            if is_small_aside:
                ordered.append(step)  # it goes ahead of the loop
            if is_small_aside or chain.take(step):
                continue
        ordered += chain.close(uses) if chain else []
        chain = _begin(step) if type(step) is KernelStep else None
        if not chain:
            ordered.append(step)
    return ordered + (chain.close(uses) if chain else [])
