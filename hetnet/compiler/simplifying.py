"""Leaving out the steps of a program that cannot matter. What it computes stays the same, bit for bit."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Hashable

from hetnet.compiler.layouts import is_plain_row
from hetnet.compiler.steps import ALIGNMENT, Block, Effect, KernelStep, Place, PythonStep, Step
from hetnet.ops.library import Table


def without_unread(steps: list[Step]) -> list[Step]:
    """Drops each step whose results nothing reads, such as a message that nobody can hear."""
    kept, needed = [], set[Block]()
    for step in reversed(steps):
        has_effect = type(step) is PythonStep and step.effect is not Effect.NOTHING
        if has_effect or any(place.block in needed or not place.block.is_temporary for place in step.writes):
            kept.append(step)
            needed.update(place.block for place in step.reads)
    return kept[::-1]


class _History:
    """When each block is written, and when it is used for the last time."""

    def __init__(self, steps: list[Step]) -> None:
        self.writes: defaultdict[Block, list[int]] = defaultdict(list)
        self.last_use: dict[Block, int] = {}
        self.host_calls: list[int] = []  # they may write any block that is not temporary
        self.given_to_torch: set[Block] = set()
        self.types: defaultdict[Block, set[object]] = defaultdict(set)
        for index, step in enumerate(steps):
            for place in step.writes:
                self.writes[place.block].append(index)
            for place in (*step.reads, *step.writes):
                self.last_use[place.block] = index
                self.types[place.block].add(place.dtype)
            if type(step) is PythonStep:
                self.given_to_torch.update(place.block for place in step.reads)
                self.host_calls += [index] if step.effect is Effect.ANYTHING else []

    def version(self, block: Block, index: int) -> int:
        """Equal for two indices if the block holds the same after both steps."""
        return bisect(self.writes[block], index) + (0 if block.is_temporary else bisect(self.host_calls, index))

    def is_only_written_by(self, step: KernelStep) -> bool:
        return all(place.block.is_temporary and len(self.writes[place.block]) == 1 for place in step.writes)


def without_repeats(steps: list[Step]) -> list[Step]:
    """Drops each step whose result is in memory already: a plain copy, or the same kernel on the same values."""
    history, kept = _History(steps), []
    moved: dict[Block, tuple[Block, int]] = {}  # to another block, so many elements into it
    computed: dict[Hashable, KernelStep] = {}
    for index, step in enumerate(steps):
        for place in step.reads:
            if place.block in moved:
                place.block, shift = moved[place.block]
                place.offset += shift
        if type(step) is KernelStep and history.is_only_written_by(step):
            if _can_read_the_original(step, index, history):
                moved[step.writes[0].block] = step.reads[0].block, step.reads[0].offset
                continue
            if (earlier := computed.setdefault(_key(step, index, history), step)) is not step:
                moved |= {own.block: (other.block, 0) for own, other in zip(step.writes, earlier.writes, strict=True)}
                continue
        kept.append(step)
    return kept


def _can_read_the_original(step: KernelStep, index: int, history: _History) -> bool:
    if step.kernel != "copy" or not step.reads:
        return False
    _, size, copy, copy_layout, original, original_layout, *_ = step.arguments
    is_whole = copy.offset == 0 and size * copy.dtype.itemsize == copy.block.size
    if not (is_whole and is_plain_row(copy_layout, size) and is_plain_row(original_layout, size)):
        return False
    if copy.block in history.given_to_torch and original.offset * original.dtype.itemsize % ALIGNMENT:
        return False  # torch's matrix library may round otherwise
    unchanged = history.version(original.block, index) == history.version(original.block, history.last_use[copy.block])
    return unchanged and history.types[copy.block] == {original.dtype}


def _key(step: KernelStep, index: int, history: _History) -> Hashable:
    """Equal for steps that compute the same."""
    key: list[Hashable] = [step.kernel]
    for argument in step.arguments:
        if type(argument) is Table:  # layouts are shared, and lone numbers are not
            key.append(id(argument) if argument.array.ndim else argument.array.tobytes())
        elif type(argument) is not Place:
            key.append(argument)
        elif history.writes[argument.block] == [index]:
            key.append((argument.block.size, argument.offset, argument.dtype))
        else:
            key.append((argument.block, argument.offset, argument.dtype, history.version(argument.block, index)))
    return tuple(key)
