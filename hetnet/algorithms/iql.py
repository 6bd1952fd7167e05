"""Independent Q-learning (Tan, 1993): each agent's Q_i learns from its own reward."""

from torch import Tensor, nn

from hetnet.algorithms.q_learning import QLearning
from hetnet.settings.defaults import BY_ALGORITHM
from hetnet_envs.interface import Observation


class Unmixed(nn.Module):
    def forward(self, values: Tensor, observation: Observation, elapsed: Tensor) -> Tensor:
        return values


class IQL(QLearning):
    defaults = BY_ALGORITHM["iql"]

    def make_mixer(self) -> nn.Module:
        return Unmixed()
