"""Twin critics of Box actions (Fujimoto et al., 2018). Each gives `[2, time, envs, agents]`."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from hetnet.layers.by_class import ByClass, Layers, join, split
from hetnet.networks.critics.team_view import MLP, AgentViews, TeamView, presence, side_members, to_agents
from hetnet.networks.critics.value_head import TIME_SCALES, time_features
from hetnet.networks.encoders import Encoder
from hetnet.settings.config import Config
from hetnet_envs.interface import Observation
from hetnet_envs.spaces import ActionLayout, Space
from hetnet_envs.team import AgentClass, Team


class TwinCritics(nn.Module):
    def __init__(self, size: int, settings: Config) -> None:
        super().__init__()
        self.pair = Layers([MLP([size, settings.hid_size, settings.hid_size, 1], settings) for _ in range(2)])

    def forward(self, features: Tensor) -> Tensor:
        """Both critics' values, `[2, ..., 1]`."""
        return torch.stack([critic(features) for critic in self.pair])


class JointTwinCritics(nn.Module):
    """Q(state, all actions), for each side. No side's value sends a gradient to another side's actions."""

    members: Tensor

    def __init__(self, team: Team, settings: Config, make_encoder: Callable[[Space], Encoder]) -> None:
        super().__init__()
        self.team, self.view = team, TeamView(team, settings, make_encoder)
        self.register_buffer("members", side_members(team), persistent=False)
        numbers = sum(len(kind.agents) * ActionLayout(kind.action_space).size for kind in team.classes)
        self.sides = Layers([TwinCritics(self.view.size + numbers, settings) for _ in self.members])

    def forward(self, observation: Observation, elapsed: Tensor, actions: list[Tensor]) -> Tensor:
        view, present = self.view(observation, elapsed), presence(observation)
        values = []
        for critics, members in zip(self.sides, self.members, strict=True):
            taken = self._flat(actions, present * members)
            if len(self.members) > 1:
                taken = taken + self._flat(actions, present * (1 - members)).detach()
            values.append(critics(torch.cat([view, taken], -1)))
        return to_agents(join(values, -1), self.members)

    def _flat(self, actions: list[Tensor], counted: Tensor) -> Tensor:
        by_class = zip(actions, split(counted[..., None], self.team), strict=True)
        return join([(numbers * flags).flatten(2) for numbers, flags in by_class], -1)


class OwnTwinCritics(nn.Module):
    """Q(own observation, own action), for each agent."""

    def __init__(self, team: Team, settings: Config, make_encoder: Callable[[Space], Encoder]) -> None:
        super().__init__()
        self.view, self.reads_time = AgentViews(team, make_encoder), settings.ends_at_time_limit

        def make(kind: AgentClass) -> TwinCritics:
            size = self.view.sizes[team.classes.index(kind)] + ActionLayout(kind.action_space).size
            return TwinCritics(size + TIME_SCALES, settings)

        self.classes = ByClass(team, make)

    def forward(self, observation: Observation, elapsed: Tensor, actions: list[Tensor]) -> Tensor:
        time = time_features(elapsed[..., None]).float() * self.reads_time
        values = [
            critics(torch.cat([view, numbers, time.expand(*view.shape[:3], -1)], -1))
            for critics, view, numbers in zip(self.classes, self.view(observation), actions, strict=True)
        ]
        return join(values, 3).squeeze(-1)
