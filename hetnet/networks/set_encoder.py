"""An encoder for a set of varying size, which cannot tell the items' order (after Zaheer et al., 2017).

    e_i = ReLU(B ReLU(A item_i + C context))
    output = [max over i of e_i,  sum over i of softmax_i(w_h . e_i) e_i for each head h,  log(1 + items)]

The context is the rest of the observation, such as the agent's own position. Attention can single out one item, such
as the nearest, which a mean cannot.
"""

from collections.abc import Iterator

import torch
from gymnasium import spaces
from torch import Tensor, nn

from hetnet.layers.normalizer import Measured, Normalizer, box_columns
from hetnet.ops import Activation, Linear
from hetnet.settings.groups import ModelSettings
from hetnet_envs.sets import BoundedSequence

HEADS, HEAD_SIZE = 4, 8
SHARPNESS = 4.0  # lets the weights come close to one item within a short run
ABSENT = -1e9  # finite, so that an empty set gives no NaN


class SetEncoder(nn.Module):
    def __init__(self, space: BoundedSequence, context_size: int, settings: ModelSettings) -> None:
        super().__init__()
        self.limit, width, scaled = space.limit, HEADS * HEAD_SIZE, box_columns(space.feature_space)
        self.normalizer = Normalizer(scaled) if settings.normalize_observations and any(scaled) else None
        self.item = Linear(spaces.flatdim(space.feature_space), settings.hid_size)
        self.context = Linear(context_size, settings.hid_size, bias=False) if context_size else None
        self.hidden, self.score = Linear(settings.hid_size, width), Linear(settings.hid_size, HEADS, bias=False)
        self.size = 2 * width + 1

    def forward(self, flat: Tensor, context: Tensor) -> Tensor:
        present, items = self._rows(flat)
        hidden = self.item(items.float() if self.normalizer is None else self.normalizer(items))
        hidden = (hidden if self.context is None else hidden + self.context(context).unsqueeze(-2)).relu()
        features = self.hidden(hidden, Activation.relu) * present
        weights = (SHARPNESS * self.score(hidden) + ABSENT * (1 - present)).softmax(-2)
        attended = (weights.unsqueeze(-1) * torch.unflatten(features, -1, (HEADS, HEAD_SIZE))).sum(-3).flatten(-2)
        return torch.cat([features.amax(-2), attended, present.sum(-2).log1p()], -1)

    def measure(self, flat: Tensor, observing: Tensor | None) -> Iterator[Measured]:
        if self.normalizer is not None:
            present, items = self._rows(flat)
            counted = present if observing is None else present * observing[..., None, None]
            yield self.normalizer, self.normalizer.measure(items, counted)

    def _rows(self, flat: Tensor) -> tuple[Tensor, Tensor]:
        """`[..., limit, 1]`, which is 1 where there is an item, and `[..., limit, numbers]`."""
        rows = torch.unflatten(flat, -1, (self.limit, -1))
        return rows[..., :1].float(), rows[..., 1:]
