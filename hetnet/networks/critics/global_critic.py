"""One value for the whole team, or for each of its sides, from a network that shares nothing with the actor."""

from typing import Any

from torch import Tensor

from hetnet.networks.critics.critic import Critic
from hetnet.networks.critics.team_view import MLP, TeamView, side_members, to_agents
from hetnet_envs.interface import Observation


class GlobalCritic(Critic):
    value_of = "team"
    reads_features = False
    members: Tensor

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.view = TeamView(self.team, self.settings, self.make_encoder)
        self.reads_state, width = self.view.reads_state, self.settings.hid_size
        self.register_buffer("members", side_members(self.team), persistent=False)
        self.layers = MLP([self.view.size, width, width, len(self.members)], self.settings)

    def forward(self, features: list[Tensor], observation: Observation, elapsed: Tensor) -> Tensor:
        return to_agents(self.layers(self.view(observation, elapsed)), self.members)
