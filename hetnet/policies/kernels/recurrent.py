"""A GRU over a stretch of time."""

from typing import Any

import torch
from torch import Tensor

from hetnet.policies.kernels.dense import aten, tanh_of_half_


class _GRU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, hidden: Tensor, keep: Tensor, *weights: Tensor) -> Tensor:
        steps, rows, size = len(inputs), *hidden.shape
        (u_gates, u_new), (b_gates, b_new), (w_gates, w_new), (c_gates, c_new) = (
            weight.split_with_sizes([2 * size, size]) for weight in weights
        )
        w_gates, w_new, inputs = w_gates.t(), w_new.t(), inputs.flatten(0, 1)
        # The inputs' share for all steps at once. Each step then adds the memory's share in place.
        gates = torch.addmm(b_gates + c_gates, inputs, u_gates.t()).view(steps, rows, 2 * size)
        candidates = torch.addmm(2 * b_new, inputs, u_new.t(), alpha=2).view(steps, rows, size)
        previous, recalled, outputs = (torch.empty_like(candidates) for _ in range(3))
        for t in range(steps):
            before = torch.mul(hidden, keep[t], out=previous[t])
            reset, update = gates[t].addmm_(before, w_gates).sigmoid_().chunk(2, 1)
            recall = torch.addmm(c_new, before, w_new, out=recalled[t])
            candidate = tanh_of_half_(candidates[t].addcmul_(reset, recall, value=2))
            hidden = torch.lerp(candidate, before, update, out=outputs[t])
        ctx.save_for_backward(inputs, keep, weights[0], weights[2], previous, recalled, gates, candidates, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad_outputs: Tensor) -> Any:
        inputs, keep, input_weight, weight, previous, recalled, gates, candidates, outputs = ctx.saved_tensors
        steps, rows, size = previous.shape
        # By candidate, reset, update and recall: the inputs feed the first three, and the memory the last three.
        grads = previous.new_empty(steps, rows, 4 * size)
        carried = None
        for t in reversed(range(steps)):
            grad = grad_outputs[t] if carried is None else carried.add_(grad_outputs[t])
            (reset, update), candidate = gates[t].chunk(2, 1), candidates[t]
            grad_candidate, grad_reset, grad_update, grad_recall = grads[t].chunk(4, 1)
            kept = grad * update
            renewed = grad - kept
            aten.tanh_backward.grad_input(renewed, candidate, grad_input=grad_candidate)
            torch.mul(renewed, outputs[t] - candidate, out=grad_update)  # h' - n = z (h - n)
            torch.mul(grad_candidate, reset, out=grad_recall)
            aten.sigmoid_backward.grad_input(grad_candidate * recalled[t], reset, grad_input=grad_reset)
            carried = kept.addmm_(grads[t, :, size:], weight).mul_(keep[t]) if t or ctx.needs_input_grad[1] else None
        grads = grads.flatten(0, 1)
        from_inputs, from_memory, sums = grads[:, : 3 * size], grads[:, size:], grads.sum(0)
        return (
            (from_inputs @ input_weight.roll(size, 0)).view(steps, rows, -1),
            carried,
            None,
            (from_inputs.t() @ inputs).roll(-size, 0),
            sums[: 3 * size].roll(-size),
            from_memory.t() @ previous.flatten(0, 1),
            sums[size:],
        )


def gru(inputs: Tensor, hidden: Tensor, keep: Tensor, *weights: Tensor) -> Tensor:
    """`torch.nn.GRUCell` over `[time, rows, features]` inputs, with its weights U, b, W, c. Returns every hidden state.

    `keep` `[time, rows, 1]` is 0 where the memory is cleared first.

        r, z = sigmoid(U_rz x + b_rz + W_rz h + c_rz)
        n = tanh(U_n x + b_n + r * (W_n h + c_n))
        h' = (1 - z) * n + z * h
    """
    outputs: Tensor = _GRU.apply(inputs, hidden, keep, *weights)  # type: ignore[no-untyped-call]
    return outputs
