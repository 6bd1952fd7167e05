"""Soft actor-critic (Haarnoja et al., 2018) for a team.

With a ~ pi, and L the sum of alpha_i log pi_i(a_i) over the team:

    V = min Q_target(s, a) - L                              for the critics' returns
    actor's loss = L - min Q(s, a)                          through the sampled actions
    temperature's loss = -log alpha_i (log pi_i(a_i) + H)   where H, the target entropy, is -1 per action dimension
"""

import math
from typing import Any, cast

import torch
from torch import Tensor, nn

from hetnet.algorithms.algorithm import require_within
from hetnet.algorithms.segments import Segment, at_all_frames, recompute
from hetnet.algorithms.twin_critic import TwinCritic
from hetnet.algorithms.updates import Update
from hetnet.layers.by_class import ByClass, by_agent, join
from hetnet.networks.actor import Outputs
from hetnet.networks.critics.team_view import presence, side_sums
from hetnet.networks.off_policy_heads import SquashedGaussianHead
from hetnet.settings.defaults import BY_ALGORITHM
from hetnet_envs.interface import Observation


class MASAC(TwinCritic):
    defaults = BY_ALGORITHM["masac"]
    head = SquashedGaussianHead
    target_entropy: Tensor

    def __init__(self, *parts: Any, temperature: float = 0.003, entropy_per_number: float = -1.0) -> None:
        """`temperature` is each class's alpha at the start, in the unit of values."""
        require_within("temperature", temperature, 1e-9, 1e3)
        require_within("entropy_per_number", entropy_per_number, -10.0, 0.6)  # uniform actions have log 2
        super().__init__(*parts)
        self.log_temperature = nn.Parameter(torch.full((len(self.actor.team.classes),), math.log(temperature)))
        numbers = by_agent(torch.tensor([float(head.numbers) for head in self.actor.heads]), self.actor.team)
        self.register_buffer("target_entropy", entropy_per_number * numbers, persistent=False)

    def update(self, batch: Segment) -> Update:
        outputs = recompute(self.actor, batch)
        losses, metrics = self.critic_terms(batch, outputs, self.targets(batch, outputs))
        actions, log_prob = self._act(outputs.distributions)
        log_temperature = by_agent(self.log_temperature, self.actor.team)
        penalty = self._penalty(log_prob, batch.inputs.observation)
        losses["policy_loss"] = penalty - torch.minimum(*self.action_values(batch, actions))
        losses["temperature_loss"] = -log_temperature * (log_prob.detach() + self.target_entropy)
        metrics["entropy"] = -log_prob.detach()
        metrics["temperature"] = self.unit * log_temperature.detach().exp()[None, None]
        return Update(losses, batch.active, figures=metrics)

    @torch.no_grad()
    def frame_values(self, segment: Segment, outputs: Outputs | None = None) -> Tensor:
        actions, log_prob = self._act(at_all_frames(self.actor, segment, outputs))
        return self.min_target_values(segment, actions) - self._penalty(log_prob, segment.frames()[0])

    def _act(self, distributions: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        heads = cast(ByClass[SquashedGaussianHead], self.actor.heads)
        drawn = [
            head.rsample(outputs, torch.randn(*outputs.shape[:-1], head.numbers, device=outputs.device))
            for head, outputs in zip(heads, distributions, strict=True)
        ]
        return [action for action, _ in drawn], join([log_prob for _, log_prob in drawn])

    def _penalty(self, log_prob: Tensor, observation: Observation) -> Tensor:
        """The entropy penalty L, summed over the agents that share a value."""
        own = by_agent(self.log_temperature.detach().exp(), self.actor.team) * log_prob
        return side_sums(own * presence(observation), self.members) if self.value_of == "team" else own


class ISAC(MASAC):
    """Each agent's critic reads only its own observation and action, and learns from its own reward."""

    defaults = BY_ALGORITHM["isac"]
    value_of = "agent"
