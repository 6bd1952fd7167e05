"""Torch's common operations as kernel calls. A program leaves every other operation to torch.

A rule in `RULES` takes the tensor to fill, then the operation's own arguments. Its in-place form shares the rule.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hetnet.compiler.layouts import TYPES, layout, repeated
from hetnet.ops.library import Table, call

MOST_RANKS = 16  # of topk, whose kernel makes a pass for each


class NoKernel(Exception):
    """No kernel fits these arguments. It is raised before anything is written."""


def _require(condition: object) -> None:
    if not condition:
        raise NoKernel


def _layout(tensor: Tensor) -> Table:
    return layout(tensor.dtype, tensor.shape, tensor.stride())


def pointwise(kernel: str, out: Tensor, *operands: Tensor | float, dtype: torch.dtype | None = None) -> None:
    """Apply an elementwise kernel into `out`, computing in `dtype`, or else in the type of `out`."""
    if not (size := out.numel()):
        return
    dtype, shape, words = dtype or out.dtype, out.shape, list[Any]()
    if not out.is_contiguous():  # go through it as it lies in memory
        order = sorted(range(out.dim()), key=out.stride, reverse=True)
        operands = tuple(x.expand(shape).permute(order) if isinstance(x, Tensor) else x for x in operands)
        out = out.permute(order)
        shape = out.shape
    for operand in (out, *operands):
        if isinstance(operand, Tensor):
            words += operand, _layout(operand if operand.shape == shape else operand.expand(shape))
        else:
            words += repeated(operand, dtype, size)
    call(kernel, TYPES[dtype], size, *words, *[None] * (8 - len(words)))


def _copy(out: Tensor, source: Tensor | float, *_: object, **__: object) -> None:
    pointwise("copy", out, source)


def _filled(value: float, out: Tensor, *_: object, **__: object) -> None:
    _copy(out, value)


def _filled_with_last(out: Tensor, *arguments: Any, **_: object) -> None:
    _copy(out, arguments[-1])


def _add(out: Tensor, a: Tensor, b: Tensor | float, alpha: float = 1) -> None:
    if alpha == 1:
        pointwise("add", out, a, b)
    else:
        pointwise("mul_add", out, b, alpha, a)


def _div(out: Tensor, a: Tensor, b: Tensor | float, rounding_mode: str | None = None) -> None:
    _require(rounding_mode is None)
    pointwise("div", out, a, b)


def _pow(out: Tensor, base: Tensor, exponent: float) -> None:
    _require(not isinstance(exponent, Tensor) and exponent in (1, 2))
    pointwise("mul", out, base, base if exponent == 2 else 1)


def _clamp(out: Tensor, x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> None:
    kernel = "maximum" if max is None else "minimum" if min is None else "clamp"
    pointwise(kernel, out, x, *(bound for bound in (min, max) if bound is not None))


def _compare(kernel: str, swapped: bool, out: Tensor, a: Tensor, b: Tensor | float) -> None:
    pointwise(kernel, out, *((b, a) if swapped else (a, b)), dtype=torch.result_type(a, b))


def _only_for(dtype: torch.dtype | None, kernel: str, out: Tensor, *operands: Tensor | float) -> None:
    _require(out.dtype == dtype)
    pointwise(kernel, out, *operands)


def _cat(out: Tensor, parts: Sequence[Tensor], dim: int = 0) -> None:
    parts = [part for part in parts if part.numel()]
    for place, part in zip(out.split([part.shape[dim] for part in parts], dim), parts, strict=True):
        _copy(place, part)


def _stack(out: Tensor, parts: Sequence[Tensor], dim: int = 0) -> None:
    for place, part in zip(out.unbind(dim), parts, strict=True):
        _copy(place, part)


def _flip(out: Tensor, x: Tensor, dims: Sequence[int]) -> None:
    _require(len(dims) == 1 and x.shape[dims[0]] == 2)
    _stack(out, x.unbind(dims[0])[::-1], dims[0])


def _reduce(kernel: str, out: Tensor, x: Tensor, dim: Any = None, *_: object, **__: object) -> None:
    _require(x.numel() and x.dtype == out.dtype)
    x = x if x.dim() else x[None]
    axes = sorted(axis % x.dim() for axis in ([dim] if isinstance(dim, int) else dim or range(x.dim())))
    kept, reduced = (
        layout(x.dtype, [x.shape[axis] for axis in chosen], [x.stride(axis) for axis in chosen])
        for chosen in ([axis for axis in range(x.dim()) if axis not in axes], axes)
    )
    call(kernel, out.numel(), x.numel() // out.numel(), out, _layout(out), x, kept, reduced)


def _along(x: Tensor, dim: int, index: Tensor) -> tuple[Any, ...]:
    """How the kernels find, for each entry of `index`, the element of `x` that it names."""
    _require(x.dim() and index.numel())
    strides = [0 if axis == dim % x.dim() else x.stride(axis) for axis in range(index.dim())]
    return layout(x.dtype, index.shape, strides), index, _layout(index), x.stride(dim), x.shape[dim]


def _gather(out: Tensor, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> None:
    _require(out.is_contiguous())
    call("gather", index.numel(), 1, out, x, *_along(x, dim, index))


def _index_select(out: Tensor, x: Tensor, dim: int, index: Tensor) -> None:
    _require(x.dim() and x.is_contiguous() and out.is_contiguous())
    rows = out.shape[: dim % x.dim() + 1]
    width = math.prod(out.shape[len(rows) :])
    call("gather", math.prod(rows), width, out, x, *_along(x, dim, index.expand(rows)))


def _scatter(adds: bool, out: Tensor, x: Tensor, dim: int, index: Tensor, source: Tensor | float) -> None:
    _require(out is x)
    if isinstance(source, Tensor):
        values: tuple[Any, ...] = source, layout(source.dtype, index.shape, source.stride())
    else:
        values = repeated(source, x.dtype, index.numel())
    call("scatter", index.numel(), adds, x, *_along(x, dim, index), *values)


def _topk(out: tuple[Tensor, Tensor], x: Tensor, count: int, *others: object) -> None:
    _require(not others and count <= MOST_RANKS and x.dtype == torch.float32 and x.dim() and x.is_contiguous())
    call("topk", x.numel() // x.shape[-1], x.shape[-1], count, x, *out)


_OF_FLOAT32 = ("exp", "log", "sin", "cos", "sigmoid", "tanh", "relu", "hypot", "floor", "remainder")
RULES: dict[str, Callable[..., None]] = {
    **dict.fromkeys(["clone", "_to_copy", "scalar_tensor"], _copy),
    **dict.fromkeys(["zero", "zeros", "zeros_like", "new_zeros"], partial(_filled, 0)),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], partial(_filled, 1)),
    **dict.fromkeys(["fill", "full", "full_like", "new_full"], _filled_with_last),
    **{name: partial(pointwise, name) for name in ("mul", "maximum", "minimum", "where", "sqrt", "abs")},
    **{name: partial(_only_for, torch.float32, name) for name in _OF_FLOAT32},
    **{name: partial(_compare, name, False) for name in ("eq", "ne", "lt", "le")},
    **{name: partial(_reduce, name) for name in ("sum", "amax", "amin")},
    "copy": lambda out, _, source, *__: _copy(out, source),
    "add": _add,
    "sub": lambda out, a, b, alpha=1: pointwise("sub", out, a, b) if alpha == 1 else _add(out, a, b, -alpha),
    "rsub": lambda out, a, b, alpha=1: pointwise("mul_add", out, a, -alpha, b),
    "neg": lambda out, x: pointwise("mul", out, x, -1),
    "softplus": lambda out, x, beta=1, threshold=20: _only_for(torch.float32, "softplus", out, x, beta, threshold),
    "div": _div,
    "pow": _pow,
    "clamp": _clamp,
    "gt": partial(_compare, "lt", True),
    "ge": partial(_compare, "le", True),
    "bitwise_and": partial(_only_for, torch.bool, "minimum"),
    "logical_and": lambda out, a, b: _only_for(a.dtype if a.dtype == b.dtype else None, "minimum", out, a, b),
    "bitwise_or": partial(_only_for, torch.bool, "maximum"),
    "bitwise_not": lambda out, x: _only_for(torch.bool, "eq", out, x, False),
    "masked_fill": lambda out, x, mask, value: pointwise("where", out, mask, value, x),
    "threshold_backward": partial(pointwise, "zero_unless_above"),
    "any": partial(_reduce, "amax"),
    "all": partial(_reduce, "amin"),
    "cat": _cat,
    "stack": _stack,
    "flip": _flip,
    "gather": _gather,
    "index_select": _index_select,
    "scatter": partial(_scatter, False),
    "scatter_add": partial(_scatter, True),
    "topk": _topk,
}
