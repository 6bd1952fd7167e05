"""The last layers of the built-in critics."""

import torch
from torch import Tensor, nn

from hetnet.policies.activations import ACTIVATIONS
from hetnet.settings.config import Config

TIME_SCALES = 6  # of 1, 4, 16, ... steps


class Clock(nn.Module):
    """With no discount, a value depends on how much of the episode is left. So the elapsed time t scales each unit of
    the last hidden layer, by 1 + the sum over scales T of w_T exp(-t / T)."""

    def __init__(self, width: int, settings: Config) -> None:
        super().__init__()
        self.runs = settings.gamma == 1
        self.weight = nn.Parameter(torch.zeros(TIME_SCALES, width))  # even if unused, since a resume may change gamma

    def forward(self, elapsed: Tensor) -> Tensor | None:
        """`[time, envs, 1, width]`"""
        if not self.runs:
            return None
        scales = 4.0 ** torch.arange(TIME_SCALES, device=elapsed.device)
        return 1 + (-elapsed[..., None, None] / scales).exp().to(self.weight) @ self.weight


def value_layer(width: int, settings: Config) -> nn.Linear:
    layer = nn.Linear(width, 1)
    if settings.gamma == 1:
        # A value then stands for a whole episode's rewards, so random first values would drown those of a rollout.
        nn.init.zeros_(layer.weight)
        nn.init.zeros_(layer.bias)
    return layer


class ValueHead(nn.Module):
    """One hidden layer on the team's context, beside an agent's own features if `own_size` is not 0."""

    def __init__(self, own_size: int, context_size: int, settings: Config) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[settings.activation]
        self.width = max(settings.hid_size // 2, min(settings.hid_size, 16))
        self.own = nn.Linear(own_size, self.width, bias=False) if own_size else None
        self.context = nn.Linear(context_size, self.width)
        self.value = value_layer(self.width, settings)

    def forward(self, features: Tensor, context: Tensor, gain: Tensor | None) -> Tensor:
        shared = self.context(context)
        hidden = self.activation.in_place(shared.clone() if self.own is None else shared + self.own(features))
        values: Tensor = self.value(hidden if gain is None else hidden * gain)
        return values.squeeze(-1).expand(features.shape[:-1])
