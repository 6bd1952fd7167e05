"""QMIX (Rashid et al., 2018): the team's value rises with each agent's, in a way that the state s decides.

Q = |W2(s)| elu(|W1(s)| q + b1(s)) + b2(s),    q = (Q_1, ..., Q_n), with 0 for an agent that is absent
"""

from typing import Any

from torch import Tensor, nn

from hetnet.algorithms.algorithm import require_within
from hetnet.algorithms.q_learning import QLearning
from hetnet.layers.by_class import Layers, join
from hetnet.networks.critics.team_view import MLP, TeamView, presence, to_agents
from hetnet.settings.config import Config
from hetnet.settings.defaults import BY_ALGORITHM
from hetnet.settings.groups import MAX_WIDTH
from hetnet_envs.interface import Observation


class MixingNetwork(nn.Module):
    def __init__(self, agents: int, state_size: int, size: int, hypernet_size: int, settings: Config) -> None:
        super().__init__()
        self.weights = MLP([state_size, *filter(None, [hypernet_size]), (agents + 1) * size], settings)
        self.b1, self.b2 = MLP([state_size, size], settings), MLP([state_size, size, 1], settings)

    def forward(self, q: Tensor, state: Tensor) -> Tensor:
        """From `[..., agents]` to `[..., 1]`."""
        agents = q.shape[-1]
        w1, w2 = self.weights(state).abs().unflatten(-1, (agents + 1, -1)).split([agents, 1], -2)
        hidden = nn.functional.elu((w1 * q[..., None]).sum(-2) + self.b1(state))
        mixed: Tensor = (w2 * hidden[..., None, :]).sum(-1) + self.b2(state)
        return mixed


class Mixer(nn.Module):
    """A mixing network for each side."""

    members: Tensor

    def __init__(self, view: TeamView, members: Tensor, *sizes: Any) -> None:
        super().__init__()
        self.view, self.sides = view, Layers([MixingNetwork(len(side), view.size, *sizes) for side in members])
        self.register_buffer("members", members, persistent=False)

    def forward(self, values: Tensor, observation: Observation, elapsed: Tensor) -> Tensor:
        q, state = values * presence(observation), self.view(observation, elapsed)
        by_side = [network(q * members, state) for network, members in zip(self.sides, self.members, strict=True)]
        return to_agents(join(by_side, -1), self.members)


class QMIX(QLearning):
    defaults = BY_ALGORITHM["qmix"]
    value_of = "team"
    mixer: Mixer

    def __init__(self, *parts: Any, mixer_size: int = 32, hypernet_size: int = 64) -> None:
        """`hypernet_size` is the hidden layer of the network that gives W1 and W2; 0 leaves it out."""
        require_within("mixer_size", mixer_size, 1, MAX_WIDTH)
        require_within("hypernet_size", hypernet_size, 0, MAX_WIDTH)
        self._sizes = mixer_size, hypernet_size
        super().__init__(*parts)
        self.reads_state = self.mixer.view.reads_state

    def make_mixer(self) -> Mixer:
        view = TeamView(self.actor.team, self.settings, self.actor.make_encoder)
        return Mixer(view, self.members, *self._sizes, self.settings)
