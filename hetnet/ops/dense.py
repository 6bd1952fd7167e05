"""A linear layer with its activation."""

import math
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from hetnet.ops import library

LARGEST_WEIGHT = 2**18  # entries; one that no longer fits the cache is left to torch's matrix library
WIDEST_PANEL, LEAST_DEPTH = 64, 16  # what any build pads a packed weight to


class Activation(IntEnum):
    none = 0
    relu = 1
    tanh = 2

    def __call__(self, x: Tensor) -> Tensor:
        return x.relu() if self is Activation.relu else x.tanh() if self is Activation.tanh else x


def _rounded(factor: Tensor) -> Tensor:
    return factor + (factor.bfloat16().to(factor) - factor).detach()


def plain_linear(x: Tensor, weight: Tensor, bias: Tensor | None, bfloat16: bool) -> Tensor:
    """W x + b. With `bfloat16`, W and x are rounded to that type, and the sum is not."""
    if bfloat16:
        x, weight = _rounded(x), _rounded(weight)
    return nn.functional.linear(x, weight, bias)


def dense(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: Activation = Activation.none,
    bfloat16: bool = False,
) -> Tensor:
    """activation(W x + b), over the last axis."""
    fits = x.shape[-1:] == weight.shape[1:] and (bias is None or bias.shape == weight.shape[:1])
    if fits and weight.numel() <= LARGEST_WEIGHT and library.serves(x, weight, bias):
        return _Dense.apply(x, weight, bias, activation, bfloat16)  # type: ignore[no-any-return]
    return activation(plain_linear(x, weight, bias, bfloat16))


class Linear(nn.Linear):
    bfloat16_factors = False  # `--precision` sets it, unless the layer is `exact`

    def __init__(self, inputs: int, outputs: int, bias: bool = True, exact: bool = False) -> None:
        super().__init__(inputs, outputs, bias)
        self.exact = exact

    def forward(self, input: Tensor, activation: Activation = Activation.none) -> Tensor:
        return dense(input, self.weight, self.bias, activation, self.bfloat16_factors)


def packed(weight: Tensor, bfloat16: int) -> Tensor | None:
    """In a recording, the weight as the kernels read it, so that a program lays it out once for all its uses."""
    if library.listener.get() is None:
        return None
    outputs, inputs = weight.shape
    room = weight.new_empty(math.ceil(outputs / WIDEST_PANEL) * WIDEST_PANEL * max(inputs, LEAST_DEPTH))
    library.call("pack", inputs, outputs, bfloat16, weight, room)
    return room


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, *options: int) -> Tensor:
        (outputs, inputs), x, weight = weight.shape, x.contiguous(), weight.contiguous()
        y = x.new_empty(*x.shape[:-1], outputs)
        ctx.form = x.numel() // inputs, inputs, outputs, *options
        library.call(
            "dense", *ctx.form, x, weight, None if bias is None else bias.contiguous(), packed(weight, options[1]), y
        )
        ctx.save_for_backward(x, weight, None if options[0] is Activation.none else y)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x, weight, y), (of_x, _, of_bias, *_) = ctx.saved_tensors, ctx.needs_input_grad
        grads = (
            torch.empty_like(x) if of_x else None,
            torch.empty_like(weight),
            weight.new_empty(len(weight)) if of_bias else None,
        )
        library.call("dense_backward", *ctx.form, x, weight, y, grad.contiguous(), *grads, False)
        return *grads, None, None
