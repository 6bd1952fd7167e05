"""One value for each agent, from a network of its own on that agent's observation, as in IPPO and MAPPO."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from hetnet.layers.by_class import ByClass, join, split
from hetnet.layers.normalizer import Measured
from hetnet.networks.critics.critic import StateCritic
from hetnet.networks.critics.value_head import Clock, ValueHead, value_layer
from hetnet.networks.encoders import Embedding
from hetnet_envs.interface import Observation


class SeparateCritic(StateCritic):
    reads_features = False

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        team, settings, size = self.team, self.settings, self.settings.hid_size
        # With no bias, a constant observation, which normalizes to 0, would leave every ReLU dead for good.
        self.encoders = ByClass(
            team,
            lambda kind: Embedding(
                self.make_encoder(kind.observation_space),
                settings,
                int(team.takes_turns),
                bias=0.1,
                indices=team.indices(kind),
            ),
        )
        context_size = self.context_size()
        self.heads: ByClass[Any] = ByClass(
            team, lambda _: ValueHead(size, context_size, settings) if context_size else value_layer(size, settings)
        )
        self.clock = Clock(self.heads[0].width if context_size else size, settings)

    def context_size(self) -> int:
        return self.state_size

    def context(self, observation: Observation, elapsed: Tensor) -> Tensor | None:
        """What all agents' values read, `[time, envs, 1, context_size]`, if anything."""
        return next(iter(self.state_features(observation)), None)

    def forward(self, features: list[Tensor], observation: Observation, elapsed: Tensor) -> Tensor:
        turn = [] if observation.turn is None else [split(observation.turn[..., None].float(), self.team)]
        by_class, shift = zip(self.heads, self.encoders(observation.exact(), *turn), strict=True), self.clock(elapsed)
        if (context := self.context(observation, elapsed)) is not None:
            return join([head(hidden, context, shift) for head, hidden in by_class])
        # With no hidden layer left to shift, the time scales the features.
        return join([head(hidden if shift is None else hidden * (1 + shift)) for head, hidden in by_class]).squeeze(-1)

    def measure(self, observation: Observation, active: Tensor) -> Iterator[Measured]:
        yield from super().measure(observation, active)
        for embedding, flat, present in zip(self.encoders, observation.exact(), split(active, self.team), strict=True):
            yield from embedding.encoder.measure(flat, present)
