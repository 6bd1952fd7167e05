"""The HetNet paper's state node, on which three of the critics stand."""

from typing import Any

import torch
from torch import Tensor, nn

from hetnet.layers.attention import Attention
from hetnet.layers.by_class import ByClass, join, split
from hetnet.networks.critics.critic import StateCritic
from hetnet.ops import Linear
from hetnet.settings.groups import ModelSettings
from hetnet_envs.interface import Observation
from hetnet_envs.team import Team


class ClassReport(nn.Module):
    """What the state node learns from one class: its size, and its agents' features through attention."""

    def __init__(self, feature_size: int, heads: int, head_size: int) -> None:
        super().__init__()
        self.size = nn.Parameter(torch.zeros(heads, head_size))
        self.message = Linear(feature_size, heads * head_size, bias=False)
        self.attention = Attention(heads, head_size)

    def forward(self, node: Tensor, features: Tensor, active: Tensor | None) -> Tensor:
        """`node` is `[graphs or 1, 1, width]`, and the result `[graphs, 1, width]`, with a graph for each step."""
        messages: Tensor = self.message(features).flatten(0, 1)
        mask = None if active is None else active.flatten(0, 1)[:, None]
        heard: Tensor = self.attention(node, messages[:, None], mask)[0]
        return heard


class StateNode(nn.Module):
    """A node that hears every agent as a HetGAT receiver would. Returns `[time, envs, 1, size]`."""

    def __init__(self, team: Team, feature_size: int, settings: ModelSettings) -> None:
        super().__init__()
        heads, head_size = settings.num_heads, max(1, settings.hid_size // (2 * settings.num_heads))
        self.team, self.size = team, heads * head_size
        self.reports = ByClass(team, lambda _: ClassReport(feature_size, heads, head_size))

    def forward(self, features: list[Tensor], active: Tensor | None) -> Tensor:
        present = [None] * len(features) if active is None else split(active, self.team)
        node: Tensor | float = 0.0
        for report, count, members in zip(self.reports, self.team.counts, present, strict=True):
            share = 1.0 if members is None else members.float().mean(2).view(-1, 1, 1)
            node = node + report.size.view(1, 1, -1) * (share * count / (1 + share * count))  # bounded for any team
        heard = self.reports([node] * len(features), features, present)
        return torch.as_tensor(sum(heard, node)).relu_().view(*features[0].shape[:2], 1, -1)


class NodeCritic(StateCritic):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.node = StateNode(self.team, self.feature_size, self.settings)
        self.context_size = self.state_size + self.node.size

    def context(self, features: list[Tensor], observation: Observation) -> Tensor:
        """The embedded state, if any, beside the state node's output: `[time, envs, 1, context_size]`."""
        return join([*self.state_features(observation), self.node(features, observation.active)], -1)
