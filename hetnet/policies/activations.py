"""The choices of `--activation`."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from hetnet.policies.kernels import linear_tanh


class Activation(NamedTuple):
    in_place: Callable[[Tensor], Tensor]
    after_linear: Callable[[Tensor, Tensor, Tensor], Tensor]  # of rows, a weight and a bias


def _linear_relu(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return linear(rows, weight, bias).relu_()


ACTIVATIONS = {"relu": Activation(torch.relu_, _linear_relu), "tanh": Activation(torch.tanh_, linear_tanh)}
