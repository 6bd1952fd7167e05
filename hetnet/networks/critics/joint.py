"""`separate`, for a team with no state: each agent's value also reads all agents' observations, as in MAPPO.

Otherwise what teammates have gained or spent would look like luck, and blur every advantage.
"""

from typing import Any

from gymnasium import spaces
from torch import Tensor, nn

from hetnet.layers.by_class import Layers
from hetnet.networks.critics.critic import MAX_STATE_SIZE
from hetnet.networks.critics.separate import SeparateCritic
from hetnet.networks.critics.team_view import TeamView
from hetnet.ops import Activation, Linear
from hetnet_envs.interface import Observation


class JointCritic(SeparateCritic):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.view, settings = None, self.settings
        if self._reads_team():
            self.view = TeamView(self.team, settings, self.make_encoder)
            self.layers = Layers([Linear(width, settings.hid_size) for width in (self.view.size, settings.hid_size)])
            for layer in self.layers:
                nn.init.orthogonal_(layer.weight, gain=2**0.5)
                nn.init.zeros_(layer.bias)

    def _reads_team(self) -> bool:
        size = sum(len(kind.agents) * spaces.flatdim(kind.observation_space) for kind in self.team.classes)
        return not self.reads_state and len(self.team.agents) > 1 and size <= MAX_STATE_SIZE

    def context_size(self) -> int:
        return self.settings.hid_size if self._reads_team() else super().context_size()

    def context(self, observation: Observation, elapsed: Tensor) -> Tensor | None:
        if self.view is None:
            return super().context(observation, elapsed)
        features: Tensor = self.view(observation, elapsed)
        for layer in self.layers:
            features = layer(features, Activation[self.settings.activation])
        return features.unsqueeze(2)
