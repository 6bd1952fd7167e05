"""One value for the whole team, from the state node (Seraj et al., 2022)."""

from typing import Any

from torch import Tensor

from hetnet.policies.by_class import join
from hetnet.policies.critics.state_node import NodeCritic
from hetnet.policies.critics.value_head import Clock, ValueHead
from hetnet_envs.interface import Observation


class CentralizedCritic(NodeCritic):
    value_of = "team"
    recordable = True

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.head = ValueHead(0, self.context_size, self.settings)
        self.clock = Clock(self.head.width, self.settings)

    def forward(self, features: list[Tensor], observation: Observation, elapsed: Tensor) -> Tensor:
        values: Tensor = self.head(join(features), self.context(features, observation), self.clock(elapsed))
        return values
