"""Operations on sets of items, which are `[..., items, numbers]`."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hetnet.ops import library

ABSENT = -1e9  # finite, so that an empty set gives no NaN


def add_context(items: Tensor, context: Tensor) -> Tensor:
    """ReLU(item + context), where a set's items share one context."""
    if library.serves(items, context) and context.shape == (*items.shape[:-2], items.shape[-1]):
        return _AddContext.apply(items, context)  # type: ignore[no-any-return]
    return (items + context.unsqueeze(-2)).relu()


def pool(features: Tensor, scores: Tensor, present: Tensor) -> Tensor:
    """Of ReLU(features) over the items that are `present`: the maximum, then the mean under softmax(scores).

    Each column of `scores` is a head, which weights its own equal part of the features. An empty set gives zeros.
    """
    if library.serves(features, scores, present) and features.shape[:-1] == scores.shape[:-1] == present.shape[:-1]:
        return _Pool.apply(features, scores, present)  # type: ignore[no-any-return]
    values, weights = features.relu() * present, (scores + ABSENT * (1 - present)).softmax(-2)
    attended = (weights.unsqueeze(-1) * torch.unflatten(values, -1, (scores.shape[-1], -1))).sum(-3).flatten(-2)
    return torch.cat([values.amax(-2), attended], -1)


class _AddContext(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, items: Tensor, context: Tensor) -> Tensor:
        out, ctx.form = items.new_empty(items.shape), (items.shape[:-2].numel(), *items.shape[-2:])
        library.call("add_context", *ctx.form, items.contiguous(), context.contiguous(), out)
        ctx.save_for_backward(out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        (out,) = ctx.saved_tensors
        grads = torch.empty_like(out), out.new_empty(*out.shape[:-2], out.shape[-1])
        library.call("add_context_backward", *ctx.form, out, grad.contiguous(), *grads)
        return grads


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        features, scores, present = map(Tensor.contiguous, tensors)
        sets, width = features.shape[:-2], features.shape[-1]
        out, ctx.form = features.new_empty(*sets, 2 * width), (sets.numel(), *scores.shape[-2:], width)
        library.call("pool", *ctx.form, features, scores, present, out)
        ctx.save_for_backward(features, scores, present)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        saved = ctx.saved_tensors
        grads = [torch.empty_like(tensor) for tensor in saved[:2]]
        library.call("pool_backward", *ctx.form, *saved, grad.contiguous(), *grads)
        return *grads, None
