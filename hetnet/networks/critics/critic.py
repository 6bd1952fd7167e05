"""The base of all critics. They read what the agents computed and send nothing back, so acting never needs them."""

from collections.abc import Callable, Iterator
from typing import Any

from gymnasium import spaces
from torch import Tensor

from hetnet.layers.normalizer import Measured
from hetnet.layers.scalars import Plugin
from hetnet.networks.encoders import DefaultEncoder, Embedding, Encoder
from hetnet.settings.config import Config
from hetnet_envs.interface import Observation
from hetnet_envs.spaces import Space
from hetnet_envs.team import Team

MAX_STATE_SIZE = 2**16  # a whole screen for every step of a rollout would crowd out everything else


def has_small_state(team: Team) -> bool:
    return team.state_space is not None and spaces.flatdim(team.state_space) <= MAX_STATE_SIZE


class Critic(Plugin):
    """Gives each agent's value, in units of the running returns, which the algorithm keeps."""

    reads_features = True  # the actor's; if not, they are not computed for a step that is only valued
    reads_state = False  # `observation.state`, which environments compute only when asked
    value_of = "agent"  # or "class" or "team": agents of one side that share a value learn from their mean reward

    def __init__(
        self, team: Team, feature_size: int, settings: Config, make_encoder: Callable[[Space], Encoder]
    ) -> None:
        super().__init__()
        self.team, self.feature_size, self.settings, self.make_encoder = team, feature_size, settings, make_encoder

    def forward(self, features: list[Tensor], observation: Observation, elapsed: Tensor) -> Tensor:
        """`[time, envs, agents]`, from each class's `[time, envs, agents, feature_size]`.

        `elapsed` is `[time, envs]`: the steps that the episode has had so far.
        """
        raise NotImplementedError("a critic must define forward")

    def measure(self, observation: Observation, active: Tensor) -> Iterator[Measured]:
        """What these steps add to its normalizers."""
        return iter(())


class StateCritic(Critic):
    """What the built-in critics share: with `critic_state`, they also read the environment's state."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        space, settings = self.team.state_space, self.settings
        self.state = None
        if settings.critic_state and space is not None and has_small_state(self.team):
            self.state, self.reads_state = Embedding(DefaultEncoder(space, settings), settings), True
        self.state_size = settings.hid_size if self.reads_state else 0

    def state_features(self, observation: Observation) -> list[Tensor]:
        """A list of the embedded state, `[time, envs, 1, state_size]`; empty if the critic reads none."""
        return [] if self.state is None else [self.state(observation.state).unsqueeze(2)]

    def measure(self, observation: Observation, active: Tensor) -> Iterator[Measured]:
        if self.state is not None and observation.state is not None:
            yield from self.state.encoder.measure(observation.state, None)
