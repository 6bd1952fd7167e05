"""One value for the whole team, or for each of its sides, from the state node (Seraj et al., 2022)."""

from typing import Any

import torch
from torch import Tensor

from hetnet.layers.by_class import Layers, join
from hetnet.networks.critics.state_node import NodeCritic
from hetnet.networks.critics.value_head import Clock, ValueHead
from hetnet_envs.interface import Observation
from hetnet_envs.support.records import constant


class CentralizedCritic(NodeCritic):
    value_of = "team"

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.head = ValueHead(0, self.context_size, self.settings)
        self.clock = Clock(self.head.width, self.settings)
        self.other_sides = Layers([ValueHead(0, self.context_size, self.settings) for _ in list(self.team.sides)[1:]])

    def forward(self, features: list[Tensor], observation: Observation, elapsed: Tensor) -> Tensor:
        everyone, context, shift = join(features), self.context(features, observation), self.clock(elapsed)
        values: Tensor = self.head(everyone, context, shift)
        for number, head in enumerate(self.other_sides, 1):
            members = constant(tuple(self.team.side_numbers), torch.long, values.device) == number
            values = torch.where(members, head(everyone, context, shift), values)
        return values
