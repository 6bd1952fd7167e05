"""The GRU and the LSTM over a segment of steps, with the weights U, b, W, c of torch's cells.

`inputs` is `[time, rows, features]`, `state` `[rows, state_size]`, and `keep` `[time, rows, 1]`, which is 0 where the
state is cleared first. Each returns the state after every step.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hetnet.ops import library
from hetnet.ops.dense import LARGEST_WEIGHT, packed, plain_linear

SAVED = 4  # numbers that a kernel's backward pass needs of each unit and step


def _gru_step(from_input: Tensor, from_memory: Tensor, hidden: Tensor) -> Tensor:
    (x_reset, x_update, x_new), (h_reset, h_update, h_new) = from_input.chunk(3, -1), from_memory.chunk(3, -1)
    reset, update = (x_reset + h_reset).sigmoid(), (x_update + h_update).sigmoid()
    candidate = (x_new + reset * h_new).tanh()
    return (1 - update) * candidate + update * hidden


def _lstm_step(from_input: Tensor, from_memory: Tensor, state: Tensor) -> Tensor:
    admit, forget, candidate, output = (from_input + from_memory).chunk(4, -1)
    carry = forget.sigmoid() * state.chunk(2, -1)[1] + admit.sigmoid() * candidate.tanh()
    return torch.cat([output.sigmoid() * carry.tanh(), carry], -1)


def _plain(
    step: Callable[..., Tensor], inputs: Tensor, state: Tensor, keep: Tensor, weights: Sequence[Tensor], bfloat16: bool
) -> Tensor:
    (u, b, w, c), states = weights, []
    for from_input, kept in zip(plain_linear(inputs, u, b, bfloat16), keep, strict=True):
        state = state * kept
        state = step(from_input, plain_linear(state[:, : w.shape[1]], w, c, bfloat16), state)
        states.append(state)
    return torch.stack(states)


def gru(inputs: Tensor, state: Tensor, keep: Tensor, *weights: Tensor, bfloat16: bool = False) -> Tensor:
    """Cho et al., 2014."""
    if _served(inputs, state, keep, weights, gates=3, states=1):
        return _Cell.apply("gru", bfloat16, inputs, state, keep, *weights)  # type: ignore[no-any-return]
    return _plain(_gru_step, inputs, state, keep, weights, bfloat16)


def lstm(inputs: Tensor, state: Tensor, keep: Tensor, *weights: Tensor, bfloat16: bool = False) -> Tensor:
    """Hochreiter and Schmidhuber, 1997. A state is the output, then the carry."""
    if _served(inputs, state, keep, weights, gates=4, states=2):
        return _Cell.apply("lstm", bfloat16, inputs, state, keep, *weights)  # type: ignore[no-any-return]
    return _plain(_lstm_step, inputs, state, keep, weights, bfloat16)


def _served(inputs: Tensor, state: Tensor, keep: Tensor, weights: Sequence[Tensor], gates: int, states: int) -> bool:
    (steps, rows, features), size = inputs.shape, weights[2].shape[1]
    width, tensors = gates * size, (state, keep, *weights)
    needed = [(rows, states * size), (steps, rows, 1), (width, features), (width,), (width, size), (width,)]
    fits = [tensor.shape for tensor in tensors] == needed and width * size <= LARGEST_WEIGHT and not keep.requires_grad
    return fits and library.serves(inputs, *tensors)


class _Cell(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cell: str, bfloat16: bool, *tensors: Tensor) -> Tensor:
        inputs, state, keep, u, b, w, c = map(Tensor.contiguous, tensors)
        steps, rows, size = *inputs.shape[:2], w.shape[1]
        ctx.cell, ctx.form = cell, (*inputs.shape, size, bfloat16)
        states = state.new_empty(steps, *state.shape)
        saved = state.new_empty(steps, rows, SAVED * size) if any(ctx.needs_input_grad) else None
        library.call(
            cell, *ctx.form, inputs, state, keep, u, b, w, c, packed(u, bfloat16), packed(w, bfloat16), states, saved
        )
        ctx.save_for_backward(inputs, state, keep, u, w, states, saved)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        inputs, state, _, u, w, *_ = saved = ctx.saved_tensors
        of_inputs = torch.empty_like(inputs), torch.empty_like(state) if ctx.needs_input_grad[3] else None
        of_weights = torch.empty_like(u), u.new_empty(len(u)), torch.empty_like(w), w.new_empty(len(w))
        library.call(f"{ctx.cell}_backward", *ctx.form, *saved, grad.contiguous(), *of_inputs, *of_weights)
        return None, None, *of_inputs, None, *of_weights
