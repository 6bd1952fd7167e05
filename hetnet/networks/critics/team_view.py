"""What a network that values the whole team reads, and the plain layers that such networks are made of."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import torch
from gymnasium import spaces
from torch import Tensor, nn

from hetnet.layers.by_class import ByClass, Layers, join, split
from hetnet.layers.normalizer import Measured
from hetnet.networks.critics.critic import MAX_STATE_SIZE
from hetnet.networks.critics.value_head import TIME_SCALES, time_features
from hetnet.networks.encoders import DefaultEncoder, Encoder
from hetnet.ops import Activation, Linear
from hetnet.settings.config import Config
from hetnet_envs.interface import Observation
from hetnet_envs.spaces import Space
from hetnet_envs.team import Team


class MLP(nn.Module):
    """Linear layers between these widths, with the activation after all but the last."""

    def __init__(self, widths: Sequence[int], settings: Config) -> None:
        super().__init__()
        self.activation = Activation[settings.activation]
        self.hidden = Layers([Linear(*pair) for pair in pairwise(widths[:-1])])
        self.last = Linear(widths[-2], widths[-1], exact=True)

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.hidden:
            features = layer(features, self.activation)
        outputs: Tensor = self.last(features)
        return outputs


class AgentViews(nn.Module):
    """Each agent's observation, through an encoder that is not the actor's."""

    def __init__(self, team: Team, make_encoder: Callable[[Space], Encoder]) -> None:
        super().__init__()
        self.team, self.encoders = team, ByClass(team, lambda kind: make_encoder(kind.observation_space))
        self.sizes = [encoder.output_size for encoder in self.encoders]

    def forward(self, observation: Observation) -> list[Tensor]:
        pairs = zip(self.encoders, observation.exact(), strict=True)
        return [encoder(flat if encoder.takes_float64 else flat.float()) for encoder, flat in pairs]

    def measure(self, observation: Observation, active: Tensor) -> Iterator[Measured]:
        for encoder, flat, present in zip(self.encoders, observation.exact(), split(active, self.team), strict=True):
            yield from encoder.measure(flat, present)


class TeamView(nn.Module):
    """`[time, envs, size]`: the state, or else all observations and who is present; with a finite horizon, the time."""

    def __init__(self, team: Team, settings: Config, make_encoder: Callable[[Space], Encoder]) -> None:
        super().__init__()
        self.team, self.reads_time, space = team, settings.ends_at_time_limit, team.state_space
        self.reads_state = settings.critic_state and space is not None and spaces.flatdim(space) <= MAX_STATE_SIZE
        if self.reads_state and space is not None:
            self.state = DefaultEncoder(space, settings)
            self.size = self.state.output_size + TIME_SCALES
        else:
            self.agents = AgentViews(team, make_encoder)
            by_class = zip(team.counts, self.agents.sizes, strict=True)
            self.size = sum(count * (size + 1) for count, size in by_class) + TIME_SCALES

    def forward(self, observation: Observation, elapsed: Tensor) -> Tensor:
        # Zeroed and not left out, so that its weights are always there: a resume may change gamma.
        time = time_features(elapsed).float() * self.reads_time
        if self.reads_state:
            return torch.cat([self.state(observation.state), time], -1)
        seen = presence(observation) if observation.opposed is None else presence(observation) + observation.opposed
        by_class = zip(self.agents(observation), split(seen[..., None], self.team), strict=True)
        flags = seen if observation.turn is None else seen + observation.turn
        return join([*((features * there).flatten(2) for features, there in by_class), flags, time], -1)

    def measure(self, observation: Observation, active: Tensor) -> Iterator[Measured]:
        if self.reads_state and observation.state is not None:  # otherwise `agents` measures for itself
            yield from self.state.measure(observation.state, None)


def presence(observation: Observation) -> Tensor:
    """`[time, envs, agents]`: 1 where an agent acts."""
    return observation.present().float()


def side_members(team: Team) -> Tensor:
    """`[sides, agents]`: 1 where an agent is on that side. With no sides, all are on one."""
    sides = sorted(set(team.side_numbers))
    return torch.tensor([[float(number == side) for number in team.side_numbers] for side in sides])


def to_agents(by_side: Tensor, members: Tensor) -> Tensor:
    """From `[..., sides]` to `[..., agents]`."""
    return (by_side[..., None] * members).sum(-2)


def side_sums(by_agent: Tensor, members: Tensor) -> Tensor:
    """For each agent, the sum over its side."""
    return to_agents((by_agent[..., None, :] * members).sum(-1), members)
