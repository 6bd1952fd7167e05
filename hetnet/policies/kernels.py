"""The fast paths. Each gives the same values and gradients as the plain equations beside it, only sooner."""

from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _tanh_(x: Tensor) -> Tensor:
    """In place, as 2 sigmoid(2x) - 1: torch's CPU tanh takes about three times as long."""
    return x.tanh_() if x.is_cuda else x.mul_(2).sigmoid_().mul_(2).sub_(1)


def _through_tanh(grad: Tensor, output: Tensor, out: Tensor | None = None) -> Tensor:
    """grad (1 - output^2)."""
    return torch.addcmul(grad, grad * output, output, value=-1, out=out)


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.mark_dirty(x)
        ctx.save_for_backward(_tanh_(x))
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _through_tanh(grad, *ctx.saved_tensors)


def tanh_(x: Tensor) -> Tensor:
    """`torch.tanh_`."""
    result: Tensor = _Tanh.apply(x)  # type: ignore[no-untyped-call]
    return result


class _GRU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, hidden: Tensor, keep: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        steps, rows, size = len(inputs), *hidden.shape
        previous, candidates, outputs = (inputs.new_empty(steps, rows, size) for _ in range(3))
        recurrent, gates = torch.empty_like(inputs), inputs.new_empty(steps, rows, 2 * size)
        for t in range(steps):
            torch.mul(hidden, keep[t], out=previous[t])
            torch.addmm(bias, previous[t], weight.t(), out=recurrent[t])
            torch.add(inputs[t, :, : 2 * size], recurrent[t, :, : 2 * size], out=gates[t]).sigmoid_()
            reset, update = gates[t].chunk(2, 1)
            _tanh_(torch.addcmul(inputs[t, :, 2 * size :], reset, recurrent[t, :, 2 * size :], out=candidates[t]))
            hidden = torch.lerp(candidates[t], previous[t], update, out=outputs[t])
        ctx.save_for_backward(keep, weight, previous, recurrent, gates, candidates)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad_outputs: Tensor) -> Any:
        keep, weight, previous, recurrent, gates, candidates = ctx.saved_tensors
        size = previous.shape[-1]
        grad_inputs, grad_recurrent = torch.empty_like(recurrent), torch.empty_like(recurrent)
        carried = None
        for t in reversed(range(len(previous))):
            grad = grad_outputs[t] if carried is None else carried.add_(grad_outputs[t])
            reset, update = gates[t].chunk(2, 1)
            grad_reset, grad_update, grad_candidate = grad_inputs[t].chunk(3, 1)
            kept = grad * update
            _through_tanh(grad - kept, candidates[t], out=grad_candidate)
            torch.mul(grad_candidate, recurrent[t, :, 2 * size :], out=grad_reset)
            torch.mul(grad, previous[t] - candidates[t], out=grad_update)
            grad_gates = grad_inputs[t, :, : 2 * size]
            aten.sigmoid_backward(grad_gates, gates[t], grad_input=grad_gates)
            grad_recurrent[t, :, : 2 * size] = grad_gates
            torch.mul(grad_candidate, reset, out=grad_recurrent[t, :, 2 * size :])
            carried = kept.addmm_(grad_recurrent[t], weight).mul_(keep[t]) if t or ctx.needs_input_grad[1] else None
        flat = grad_recurrent.flatten(0, 1)
        return grad_inputs, carried, None, flat.t() @ previous.flatten(0, 1), flat.sum(0)


def gru(inputs: Tensor, hidden: Tensor, keep: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`torch.nn.GRUCell` over time, with one product for the weight's gradient. Returns every hidden state.

    `inputs` `[time, rows, 3 size]` is already projected; `keep` `[time, rows, 1]` is 0 where memory is cleared first.

        r, z = sigmoid(x_rz + W_rz h),  n = tanh(x_n + r * W_n h),  h' = (1 - z) * n + z * h
    """
    outputs: Tensor = _GRU.apply(inputs, hidden, keep, weight, bias)  # type: ignore[no-untyped-call]
    return outputs


def softmax(scores: Tensor, dim: int) -> Tensor:
    """`torch.softmax` over a short axis. With that axis outermost, the CPU works on whole vectors."""
    return scores.movedim(dim, 0).softmax(0).movedim(0, dim)


def log_softmax(logits: Tensor) -> Tensor:
    """`torch.log_softmax` over a short last axis, moved for the same reason."""
    return logits.movedim(-1, 0).log_softmax(0).movedim(0, -1)


def head_dots(features: Tensor, vectors: Tensor) -> Tensor:
    """`(features * vectors).sum(-1)` for `[..., heads, size]` and `[heads, size]`, as one matrix product."""
    blocks = torch.diag_embed(vectors.t()).permute(1, 0, 2).flatten(0, 1)
    return features.flatten(-2) @ blocks


def weighted_sum(weights: Tensor, messages: Tensor) -> Tensor:
    """Sum `[..., receivers or 1, senders, heads, size]` over senders, by `[..., receivers, senders, heads]` weights."""
    if weights.shape[-2] > 3:
        if messages.shape[-4] > 1 or weights.shape[-3] == 1:  # nothing for a matrix product to reuse
            return (weights.contiguous()[..., None] * messages).sum(-3)
        weights = weights.expand(*messages.shape[:-4], -1, -1, messages.shape[-2])
        return torch.einsum("...jkh,...khd->...jhd", weights, messages.squeeze(-4))
    terms = zip(weights.contiguous()[..., None].unbind(-3), messages.unbind(-3), strict=True)
    total = torch.mul(*next(terms))
    for weight, message in terms:
        total = torch.addcmul(total, weight, message)
    return total
