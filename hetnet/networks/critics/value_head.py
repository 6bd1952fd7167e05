"""The last layers of the built-in critics."""

from typing import Any

import torch
from torch import Tensor, nn

from hetnet.ops import Activation, Linear
from hetnet.settings.config import Config

TIME_SCALES = 6  # of 1, 4, 16, ... steps


class Clock(nn.Module):
    """With a finite horizon, a value depends on how much of the episode is left. So the elapsed time t shifts each
    unit of the last hidden layer, by the sum over scales T of w_T (2 exp(-t / T) - 1)."""

    def __init__(self, width: int, settings: Config) -> None:
        super().__init__()
        self.enabled = settings.ends_at_time_limit
        self.weight = nn.Parameter(torch.zeros(TIME_SCALES, width))  # even if unused, since a resume may change gamma
        # With no discount, the time decides most of a value. From zeros, a critic would sooner learn it from the state.
        if settings.gamma == 1:
            nn.init.normal_(self.weight)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *others: Any) -> None:
        if prefix + "weight" not in state_dict:  # format 1's critics had no clock
            nn.init.zeros_(self.weight)
        super()._load_from_state_dict(state_dict, prefix, *others)

    def forward(self, elapsed: Tensor) -> Tensor | None:
        """The shift, `[time, envs, 1, width]`; None without a finite horizon."""
        return time_features(elapsed[..., None]).to(self.weight) @ self.weight if self.enabled else None


def time_features(elapsed: Tensor) -> Tensor:
    """2 exp(-t / T) - 1 for each scale T: `[..., TIME_SCALES]`."""
    scales = 4.0 ** torch.arange(TIME_SCALES, device=elapsed.device)
    return 2 * (-elapsed[..., None] / scales).exp() - 1


def value_layer(width: int, settings: Config) -> Linear:
    layer = Linear(width, 1, exact=True)
    if settings.gamma == 1:
        # A value then stands for a whole episode's rewards, so random first values would drown those of a rollout.
        nn.init.zeros_(layer.weight)
        nn.init.zeros_(layer.bias)
    return layer


class ValueHead(nn.Module):
    """One hidden layer on the team's context, beside an agent's own features if `own_size` is not 0."""

    def __init__(self, own_size: int, context_size: int, settings: Config) -> None:
        super().__init__()
        self.activation = Activation[settings.activation]
        self.width = max(settings.hid_size // 2, min(settings.hid_size, 16))
        self.own = Linear(own_size, self.width, bias=False) if own_size else None
        self.context = Linear(context_size, self.width)
        self.value = value_layer(self.width, settings)

    def forward(self, features: Tensor, context: Tensor, shift: Tensor | None) -> Tensor:
        shared = self.context(context) if shift is None else self.context(context) + shift
        hidden = self.activation(shared if self.own is None else shared + self.own(features))
        values: Tensor = self.value(hidden)
        return values.squeeze(-1).expand(features.shape[:-1])
