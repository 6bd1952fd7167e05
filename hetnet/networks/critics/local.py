"""One value for each agent, from its own features and its neighbours'. Its size and scale do not follow the team's.

For an agent j with the neighbours k, of classes s:

    c_j = sum over k of read(W_s h_k, offset_jk) / sqrt(1 + their number),    V_j = head(h_j, c_j)
"""

from typing import Any

import torch
from torch import Tensor

from hetnet.communication.coding import OffsetReader
from hetnet.communication.links import placed
from hetnet.communication.neighbors import filled, of_senders, offsets_to
from hetnet.layers.by_class import ByClass, join, split
from hetnet.networks.critics.critic import Critic
from hetnet.networks.critics.value_head import Clock, ValueHead
from hetnet.ops import Linear, mix
from hetnet.system.errors import BadInputError
from hetnet_envs.interface import Observation


class LocalCritic(Critic):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        if not self.settings.sparse:
            raise BadInputError(
                "the critic local reads each agent's nearest neighbours; give their number with --comm_neighbors"
            )
        width = max(1, self.settings.hid_size // 4)
        self.reports = ByClass(self.team, lambda _: Linear(self.feature_size, width))
        self.reader = OffsetReader(width, self.settings)
        self.heads = ByClass(self.team, lambda _: ValueHead(self.feature_size, width, self.settings))
        self.clock = Clock(self.heads[0].width, self.settings)

    def forward(self, features: list[Tensor], observation: Observation, elapsed: Tensor) -> Tensor:
        assert observation.neighbors is not None
        senders, reports = observation.neighbors.flatten(0, 1), join(self.reports(features))
        offsets = offsets_to(placed(observation).flatten(0, 1), senders)
        read = self.reader(of_senders(reports.flatten(0, 1), senders), offsets)
        counted = filled(senders).to(read)
        weights = counted / torch.sqrt(1 + counted.sum(-1, keepdim=True))
        context = mix(weights.flatten(0, 1)[:, None], read.flatten(0, 1)).view(reports.shape)
        shift = self.clock(elapsed)
        by_class = zip(self.heads, features, split(context, self.team), strict=True)
        return join([head(own, heard, shift) for head, own, heard in by_class])
