"""VDN (Sunehag et al., 2018): Q = Q_1 + ... + Q_n over the agents that are present, learned from the team's reward."""

from torch import Tensor, nn

from hetnet.algorithms.q_learning import QLearning
from hetnet.networks.critics.team_view import presence, side_sums
from hetnet.settings.defaults import BY_ALGORITHM
from hetnet_envs.interface import Observation


class Sum(nn.Module):
    members: Tensor

    def __init__(self, members: Tensor) -> None:
        super().__init__()
        self.register_buffer("members", members, persistent=False)

    def forward(self, values: Tensor, observation: Observation, elapsed: Tensor) -> Tensor:
        return side_sums(values * presence(observation), self.members)


class VDN(QLearning):
    defaults = BY_ALGORITHM["vdn"]
    value_of = "team"

    def make_mixer(self) -> nn.Module:
        return Sum(self.members)
