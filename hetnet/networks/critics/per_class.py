"""One value for each class from the state node, or for each agent with its own features too (Seraj et al., 2022)."""

from typing import Any

from torch import Tensor

from hetnet.layers.by_class import ByClass, join
from hetnet.networks.critics.state_node import NodeCritic
from hetnet.networks.critics.value_head import Clock, ValueHead
from hetnet_envs.interface import Observation


class PerClassCritic(NodeCritic):
    value_of = "class"

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        own_size = self.feature_size if self.value_of == "agent" else 0
        self.heads = ByClass(self.team, lambda _: ValueHead(own_size, self.context_size, self.settings))
        self.clock = Clock(self.heads[0].width, self.settings)

    def forward(self, features: list[Tensor], observation: Observation, elapsed: Tensor) -> Tensor:
        context, shift = self.context(features, observation), self.clock(elapsed)
        return join([head(members, context, shift) for head, members in zip(self.heads, features, strict=True)])


class PerAgentCritic(PerClassCritic):
    value_of = "agent"
