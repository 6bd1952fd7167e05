"""Critics. They read what the agents computed and send nothing back, so acting never needs them."""

import torch
from gymnasium import spaces
from torch import Tensor, nn

from hetnet.policies.attention import Attention
from hetnet.policies.by_class import ByClass, join, split
from hetnet.policies.encoders import Encoder
from hetnet.policies.normalizer import Normalizer
from hetnet.settings.groups import ModelSettings
from hetnet_envs.interface import Observation
from hetnet_envs.team import Team

MAX_STATE_SIZE = 2**16  # a whole screen for every step of a rollout would crowd out everything else


def reads_state(team: Team, settings: ModelSettings) -> bool:
    return settings.critic_state and team.state_space is not None and spaces.flatdim(team.state_space) <= MAX_STATE_SIZE


class ClassReport(nn.Module):
    """What the state node learns from one class: its size, and its agents' features through attention."""

    def __init__(self, feature_size: int, heads: int, head_size: int) -> None:
        super().__init__()
        self.size = nn.Parameter(torch.zeros(heads, head_size))
        self.message = nn.Linear(feature_size, heads * head_size, bias=False)
        self.attention = Attention(heads, head_size)

    def forward(self, node: Tensor, features: Tensor, active: Tensor | None) -> Tensor:
        """`node` is `[graphs or 1, 1, width]`, and the result `[graphs, 1, width]`, with a graph for each step."""
        messages: Tensor = self.message(features).flatten(0, 1)
        if active is None and features.shape[2] == 1:
            return messages
        heard: Tensor = self.attention(node, messages, None if active is None else active.flatten(0, 1)[:, None])[0]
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
        for report, count, own in zip(self.reports, self.team.counts, present, strict=True):
            share = 1.0 if own is None else own.float().mean(2).view(-1, 1, 1)
            node = node + report.size.view(1, 1, -1) * (share * count / (1 + share * count))  # bounded for any team
        heard = self.reports([node] * len(features), features, present)
        return torch.as_tensor(sum(heard, node)).relu_().view(*features[0].shape[:2], 1, -1)


class ValueHead(nn.Module):
    """One hidden layer on the team's context, beside an agent's own features if `own_size` is not 0."""

    def __init__(self, own_size: int, context_size: int, settings: ModelSettings) -> None:
        super().__init__()
        self.activation = torch.tanh if settings.activation == "tanh" else torch.relu_
        width = max(settings.hid_size // 2, min(settings.hid_size, 16))
        self.own = nn.Linear(own_size, width, bias=False) if own_size else None
        self.context = nn.Linear(context_size, width)
        self.value = nn.Linear(width, 1)

    def forward(self, own: Tensor, context: Tensor) -> Tensor:
        hidden = self.context(context).clone() if self.own is None else self.context(context) + self.own(own)
        values: Tensor = self.value(self.activation(hidden))
        return values.squeeze(-1).expand(own.shape[:-1])


class Critic(nn.Module):
    """Each agent's value `[time, envs, agents]`, in units of its running returns. Agents of a group share one."""

    def __init__(self, team: Team, feature_size: int, settings: ModelSettings) -> None:
        super().__init__()
        self.team, self.kind = team, settings.critic
        self.state = (
            Encoder(team.state_space, settings)
            if team.state_space is not None and reads_state(team, settings)
            else None
        )
        context_size = 0 if self.state is None else settings.hid_size
        if self.kind == "separate":
            # With no bias, a constant observation, which normalizes to 0, would leave every ReLU dead for good.
            self.encoders = ByClass(team, lambda kind: Encoder(kind.observation_space, settings, bias=0.1))
            feature_size = settings.hid_size
        else:
            self.node = StateNode(team, feature_size, settings)
            context_size += self.node.size
        own_size = feature_size if self.kind in ("per_agent", "separate") else 0
        if self.kind == "centralized":
            self.head, self.scale = ValueHead(0, context_size, settings), Normalizer([True])
        else:
            self.heads: ByClass[nn.Module] = ByClass(
                team, lambda _: ValueHead(own_size, context_size, settings) if context_size else nn.Linear(own_size, 1)
            )
            self.scales = ByClass(team, lambda _: Normalizer([True]))

    def groups(self) -> list[slice]:
        """The agents that share a value, and so learn from their mean reward."""
        return {"centralized": [slice(None)], "per_class": self.team.slices}.get(self.kind, [])

    def normalizers(self) -> list[Normalizer]:
        """Of each class's returns."""
        return [self.scale] * len(self.team.classes) if self.kind == "centralized" else list(self.scales)

    def units(self) -> tuple[Tensor, Tensor]:
        """Each agent's mean and deviation of returns: a return is mean + deviation * value."""
        pairs = list(zip(self.normalizers(), self.team.counts, strict=True))
        return (
            torch.cat([scale.mean.expand(count) for scale, count in pairs]),
            torch.cat([scale.deviation.expand(count) for scale, count in pairs]),
        )

    def forward(self, features: list[Tensor], observation: Observation) -> Tensor:
        context = [] if self.state is None else [self.state(observation.state).unsqueeze(2)]
        if self.kind == "separate":
            features = self.encoders(observation.features)
        else:
            context.append(self.node(features, observation.active))
        if not context:
            return join(self.heads(features)).squeeze(-1)
        heads = [self.head] * len(features) if self.kind == "centralized" else self.heads
        shared = join(context, -1)
        return join([head(own, shared) for head, own in zip(heads, features, strict=True)])
