"""MADDPG (Lowe et al., 2017), with TD3's twin critics, smoothing and delay (Fujimoto et al., 2018).

With mu the actor:

    V = min Q_target(s, clip(mu_target(o) + noise))   for the critics' returns
    actor's loss = -Q_1(s, mu(o))                     in one of every `policy_delay` updates
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from hetnet.algorithms.algorithm import require_within
from hetnet.algorithms.segments import Segment, at_all_frames, recompute
from hetnet.algorithms.targets import Target
from hetnet.algorithms.twin_critic import TwinCritic
from hetnet.algorithms.updates import Update, sitting_out
from hetnet.layers.by_class import join
from hetnet.networks.actor import Outputs
from hetnet.networks.off_policy_heads import DeterministicHead
from hetnet.settings.defaults import BY_ALGORITHM

NOISE_LIMIT = 2.5  # deviations
SATURATION_WEIGHT = 1e-3  # a tanh that is far out passes no gradient, and would stay there


class MADDPG(TwinCritic):
    defaults = BY_ALGORITHM["maddpg"]
    head = DeterministicHead

    def __init__(self, *parts: Any, policy_delay: int = 2, target_noise: float = 0.2) -> None:
        require_within("policy_delay", policy_delay, 1, 100)
        require_within("target_noise", target_noise, 0.0, 1.0)
        super().__init__(*parts)
        self.target_actor, self.target_noise = Target(self.actor), target_noise
        self.update_period = self.policy_delay = policy_delay

    def updates(self, batch: Segment) -> Iterator[Update]:
        for index, segment in enumerate(self.samples(batch)):
            yield self.update(segment, index % self.policy_delay == 0) if segment else sitting_out(batch.active)

    def update(self, batch: Segment, actor_learns: bool = True) -> Update:
        outputs = recompute(self.actor, batch) if actor_learns else None
        losses, metrics = self.critic_terms(batch, outputs, self.targets(batch))
        if outputs:
            losses["actor_loss"] = -self.action_values(batch, [raw.tanh() for raw in outputs.distributions])[0]
            losses["saturation"] = join([raw.square().mean(-1) for raw in outputs.distributions])
        return Update(losses, batch.active, {"saturation": SATURATION_WEIGHT}, metrics)

    @torch.no_grad()
    def frame_values(self, segment: Segment, outputs: Outputs | None = None) -> Tensor:
        smoothed = []
        for raw in at_all_frames(self.target_actor.network, segment):
            noise = self.target_noise * torch.randn_like(raw).clamp(-NOISE_LIMIT, NOISE_LIMIT)
            smoothed.append((raw.tanh() + noise).clamp(-1, 1))
        return self.min_target_values(segment, smoothed)


class IDDPG(MADDPG):
    """Each agent's critic reads only its own observation and action, and learns from its own reward."""

    defaults = BY_ALGORITHM["iddpg"]
    value_of = "agent"
