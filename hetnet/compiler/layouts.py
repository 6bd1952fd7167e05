"""Where a tensor's elements lie, in the form that `csrc/layouts.h` reads."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import torch
from numpy.typing import NDArray

from hetnet.ops.library import Table

TYPES = {torch.float32: 0, torch.float64: 1, torch.int64: 2, torch.bool: 3}
NUMPY_TYPES = {torch.float32: np.float32, torch.float64: np.float64, torch.int64: np.int64, torch.bool: np.bool_}
SHORTEST_RUN = 5  # below this, looking up each element costs less than starting each run

_in_use: WeakValueDictionary[tuple[object, ...], Table] = WeakValueDictionary()
_parts: WeakKeyDictionary[Table, dict[int, tuple[Table, int, int] | None]] = WeakKeyDictionary()


def layout(dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> Table:
    """The type, then the length and the stride of the innermost runs, then where each run starts."""
    key = dtype, *shape, *strides
    if (found := _in_use.get(key)) is None:
        axes: list[tuple[int, int]] = []
        for size, stride in zip(shape, strides, strict=True):
            if size != 1:
                continues = axes and axes[-1][1] == size * stride
                axes.append((axes.pop()[0] * size if continues else size, stride))
        run = axes.pop() if len(axes) == 1 or (axes and axes[-1][0] >= SHORTEST_RUN) else (1, 1)
        starts = np.zeros(1, np.int64)
        for size, stride in axes:
            starts = np.add.outer(starts, stride * np.arange(size)).ravel()
        found = _in_use[key] = Table(np.concatenate([[TYPES[dtype], *run], starts]))
    return found


def repeated(value: float, dtype: torch.dtype, count: int) -> tuple[Table, Table]:
    """One number, and a layout that reads it `count` times."""
    return Table(np.array(value, NUMPY_TYPES[dtype])), layout(dtype, [count], [0])


def is_plain_row(table: Table, size: int) -> bool:
    """Whether the elements follow each other in memory."""
    return len(table.array) == 4 and (size == 1 or table.array[1:3].tolist() == [size, 1])


def first_part(table: Table, parts: int) -> tuple[Table, int, int] | None:
    """If the elements fall into that many like parts: the first one's layout, its span, and the step to the next."""
    if parts not in (known := _parts.setdefault(table, {})):
        known[parts] = _first_part(table.array, parts)
    return known[parts]


def _first_part(array: NDArray[np.int64], parts: int) -> tuple[Table, int, int] | None:
    (kind, run, stride), starts = array[:3].tolist(), array[3:]
    if len(starts) == 1:
        run //= parts
        return Table(np.array([kind, run, stride, 0])), (run - 1) * stride + 1, run * stride
    if len(starts) % parts:
        return None
    by_part = starts.reshape(parts, -1)
    first, step = by_part[0], int(by_part[1, 0])
    if not np.array_equal(by_part, first + step * np.arange(parts)[:, None]):
        return None
    return Table(np.concatenate([array[:3], first])), int(first.max()) + (run - 1) * stride + 1, step
