"""Linear layers and softmaxes. A CPU works on whole vectors only along a long innermost axis."""

from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def tanh_of_half_(doubled: Tensor) -> Tensor:
    """tanh(x) = 2 sigmoid(2x) - 1, in place, given 2x. Torch's CPU tanh takes about three times as long."""
    return torch.add(doubled.new_full((), -1), doubled.sigmoid_(), alpha=2, out=doubled)


class _LinearTanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        outputs = tanh_of_half_(torch.addmm(2 * bias, rows, weight.t(), alpha=2))
        ctx.save_for_backward(rows, weight, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        rows, weight, outputs = ctx.saved_tensors
        grad = aten.tanh_backward(grad, outputs)
        return grad @ weight if ctx.needs_input_grad[0] else None, (rows.t() @ grad).t(), grad.sum(0)


def linear_tanh(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """tanh(W x + b) for each of the `[rows, features]`."""
    outputs: Tensor = _LinearTanh.apply(rows, weight, bias)  # type: ignore[no-untyped-call]
    return outputs


def narrow_linear(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """W x + b with few outputs, which lie outermost in memory, as the softmaxes below want them."""
    outputs = torch.addmm(bias[:, None], weight, features.flatten(0, -2).t())
    return outputs.t().view(*features.shape[:-1], len(weight))


def softmax(scores: Tensor, dim: int) -> Tensor:
    """`torch.softmax` over a short axis."""
    return scores.movedim(dim, 0).softmax(0).movedim(0, dim)


def log_softmax(logits: Tensor) -> Tensor:
    """`torch.log_softmax` over a short last axis."""
    return logits.movedim(-1, 0).log_softmax(0).movedim(0, -1)
