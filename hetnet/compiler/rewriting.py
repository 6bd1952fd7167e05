"""Torch operations written in simpler ones, which have kernels. None means that the operation stays as it is."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def _sum(x: Tensor, *arguments: Any, dtype: torch.dtype | None = None) -> Tensor | None:
    return x.long().sum(*arguments) if x.dtype == torch.bool and dtype is None else None


def _mean(x: Tensor, *arguments: Any, dtype: torch.dtype | None = None) -> Tensor | None:
    if dtype is not None or not x.numel():
        return None
    total = x.sum(*arguments)
    return total / (x.numel() // total.numel())


def _index(table: Tensor, indices: Sequence[Tensor | None]) -> Tensor | None:
    """`table[i]` and `table[i, j]`."""
    if any(index is not None and index.dtype == torch.bool for index in indices):
        raise RuntimeError("a mask as an index gives a shape that depends on its values, so it cannot be recorded")
    given = [index for index in indices if index is not None and index.dtype == torch.int64]
    if len(given) != len(indices) or len(given) > 2:
        return None
    given = [torch.where(index < 0, index + size, index) for index, size in zip(given, table.shape, strict=False)]
    rows = given[0] if len(given) == 1 else given[0] * table.shape[1] + given[1]
    return table.flatten(0, len(given) - 1).index_select(0, rows.flatten()).view(rows.shape + table.shape[len(given) :])


def _index_select(x: Tensor, dim: int, index: Tensor) -> Tensor | None:
    return None if x.is_contiguous() else x.contiguous().index_select(dim, index)


def _pad(x: Tensor, widths: Sequence[int], value: float = 0) -> Tensor | None:
    if len(widths) != 2 or min(widths) < 0:
        return None
    before, after = (x.new_full((*x.shape[:-1], width), value) for width in widths)
    return torch.cat([before, x, after], -1)


def _slice_backward(grad: Tensor, shape: Sequence[int], dim: int, start: int, end: int, step: int) -> Tensor:
    whole = grad.new_zeros(shape)
    whole.movedim(dim, 0)[start:end:step] = grad.movedim(dim, 0)
    return whole


def _select_backward(grad: Tensor, shape: Sequence[int], dim: int, index: int) -> Tensor:
    whole = grad.new_zeros(shape)
    whole.select(dim, index).copy_(grad)
    return whole


def _lerp(start: Tensor, end: Tensor, weight: Tensor | float) -> Tensor:
    if isinstance(weight, Tensor):
        gap = end - start
        return torch.where(weight < 0.5, start + weight * gap, end + (weight - 1) * gap)
    return start.add(end - start, alpha=weight) if weight < 0.5 else end.add(end - start, alpha=weight - 1)


def _nan_to_num(x: Tensor, *replacements: float | None) -> Tensor | None:
    return torch.where(x.abs() < math.inf, x, 0) if replacements == (0, 0, 0) else None


REWRITES: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "mean": _mean,
    "index": _index,
    "index_select": _index_select,
    "constant_pad_nd": _pad,
    "slice_backward": _slice_backward,
    "select_backward": _select_backward,
    "lerp": _lerp,
    "nan_to_num": _nan_to_num,
    "sigmoid_backward": lambda grad, y: grad * y * (1 - y),
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "lift_fresh": Tensor.clone,  # a constant from Python, which later steps may change in place
}
