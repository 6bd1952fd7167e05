"""Writing a function over tensors of fixed shapes as C loops. Every value is a float, be it a flag or an index."""

import hashlib
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
ARRAYS = "m"  # the function's argument: the agent's arrays, and after them room for temporary values


class View(NamedTuple):
    """A tensor within a buffer. A temporary buffer's name is `@N@`, until it has been given its place."""

    buffer: str
    offset: int
    shape: Shape
    strides: Shape

    @classmethod
    def whole(cls, buffer: str, shape: Shape, offset: int = 0) -> "View":
        return cls(buffer, offset, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    def places(self) -> NDArray[np.int64]:
        """Where each element lies in the buffer."""
        by_axis = zip(np.indices(self.shape, sparse=True), self.strides, strict=True)
        return np.asarray(sum((index * stride for index, stride in by_axis), np.full(self.shape, self.offset)))

    def at(self, places: NDArray[np.int64]) -> "View | None":
        """Those elements of the buffer, if strides can describe them."""
        first = int(places.flat[0]) if places.size else 0
        strides = [
            int(places.take(1, axis).flat[0]) - first if size > 1 and places.size else 0
            for axis, size in enumerate(places.shape)
        ]
        view = View(self.buffer, first, places.shape, tuple(strides))
        return view if np.array_equal(view.places(), places) else None

    def broadcast(self, shape: Shape) -> "View":
        strides = [stride * (size > 1) for size, stride in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(strides)), *strides))

    def moved_last(self, axes: Sequence[int]) -> "View":
        axes = [axis % len(self.shape) for axis in axes]
        order = [*(axis for axis in range(len(self.shape)) if axis not in axes), *axes]
        return self._replace(shape=tuple(self.shape[i] for i in order), strides=tuple(self.strides[i] for i in order))

    def split(self, axes: int) -> tuple["View", "View"]:
        """Its first axes, and its last so many."""
        cut = len(self.shape) - axes
        return self._replace(shape=self.shape[:cut], strides=self.strides[:cut]), View(
            "", 0, self.shape[cut:], self.strides[cut:]
        )

    def element(self, *letters_and_views: tuple[str, "View"]) -> str:
        """The C expression of one element, inside loops whose counters start with those letters."""
        terms = [
            f"{letter}{axis}" + (f" * {stride}" if stride != 1 else "")
            for letter, view in letters_and_views or [("i", self)]
            for axis, (size, stride) in enumerate(zip(view.shape, view.strides, strict=True))
            if size > 1 and stride
        ]
        index = " + ".join([str(self.offset), *terms])
        return f"{ARRAYS}[{self.buffer} + {index}]" if self.buffer.startswith("@") else f"{self.buffer}[{index}]"


def loops(shape: Shape, letter: str = "i") -> str:
    return "".join(
        f"for (int {letter}{axis} = 0; {letter}{axis} < {size}; {letter}{axis}++) "
        for axis, size in enumerate(shape)
        if size > 1
    )


def literal(number: float) -> str:
    with np.errstate(over="ignore"):
        rounded = np.float32(number)
    if not np.isfinite(rounded):
        return "NAN" if np.isnan(rounded) else "INFINITY" if rounded > 0 else "-INFINITY"
    return f"{rounded!s}f"


def array(name: str, values: NDArray[Any]) -> str:
    """The definition of a constant array: of floats, unless the values are int8, uint8 or int32."""
    kind = {"int8": "int8_t", "uint8": "uint8_t", "int32": "int32_t"}.get(values.dtype.name, "float")
    words = list(map(literal if kind == "float" else str, values.ravel().tolist())) or ["0"]
    lines = (", ".join(words[start : start + 16]) for start in range(0, len(words), 16))
    return f"static const {kind} {name}[] = {{\n  " + ",\n  ".join(lines) + "};"


class Source:
    """The functions of one class of agents, and the constants that they share."""

    def __init__(self, prefix: str, first_free: int) -> None:
        self.prefix, self.first_free = prefix, first_free
        self.constants: dict[str, NDArray[Any]] = {}
        self.functions: list[str] = []
        self.floats, self.operations, self.statements = first_free, 0, 0
        self._lines: list[str] = []
        self._sizes: list[int] = []

    def constant(self, values: NDArray[Any]) -> str:
        name = f"{self.prefix}_{hashlib.sha256(values.dtype.name.encode() + values.tobytes()).hexdigest()[:12]}"
        self.constants[name] = values
        return name

    def temporary(self, shape: Shape) -> View:
        self._sizes.append(math.prod(shape))
        return View.whole(f"@{len(self._sizes) - 1}@", shape)

    def emit(self, shape: Shape, statement: str, operations: int = 1) -> None:
        """The statement, for each index of `shape`."""
        if count := math.prod(shape):
            self._lines.append(f"  {loops(shape)}{statement}")
            self.operations += count * operations

    def assign(self, target: View, expression: str, *operands: View | str) -> View:
        """In `expression`, {0} and so on stand for the operands' elements."""
        elements = [view if isinstance(view, str) else view.broadcast(target.shape).element() for view in operands]
        self.emit(target.shape, f"{target.element()} = {expression.format(*elements)};")
        return target

    def end_function(self, name: str) -> None:
        """Each temporary takes the first gap that is free from the line that writes it to the last that reads it."""
        used = [set(map(int, re.findall(r"@(\d+)@", line))) for line in self._lines]
        last = {number: index for index, numbers in enumerate(used) for number in numbers}
        starts: dict[int, int] = {}
        for index, numbers in enumerate(used):
            for number in sorted(numbers - starts.keys()):
                start = self.first_free
                for other in sorted((other for other in starts if last[other] >= index), key=starts.__getitem__):
                    if starts[other] - start < self._sizes[number]:
                        start = max(start, starts[other] + self._sizes[other])
                starts[number], self.floats = start, max(self.floats, start + self._sizes[number])
        body = re.sub(r"@(\d+)@", lambda found: str(starts[int(found[1])]), "\n".join(self._lines))
        self.functions.append(f"static void {name}(float *{ARRAYS}) {{\n{body}\n}}")
        self.statements, self._lines, self._sizes = self.statements + len(self._lines), [], []

    def text(self) -> str:
        return "\n\n".join([*map(array, self.constants, self.constants.values()), *self.functions])
