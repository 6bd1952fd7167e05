"""Q-learning for discrete actions: what IQL, VDN and QMIX share. They differ only in how they mix the agents' values.

    Q = mix(Q_1(a_1), ..., Q_n(a_n)),    V = mix(max Q_1, ..., max Q_n),    loss = (Q - G)^2 / 2

G is the lambda-return on V. On fresh rollouts, V is the acting network's own (PQN; Gallici et al., 2025). With replay,
the present network picks the greedy actions and a target network values them (van Hasselt et al., 2016).
"""

from typing import Any, cast

import torch
from torch import Tensor, nn

from hetnet.algorithms.losses import value_loss
from hetnet.algorithms.off_policy import OffPolicy
from hetnet.algorithms.segments import Segment, at_all_frames, recompute
from hetnet.algorithms.targets import Target
from hetnet.algorithms.updates import Update
from hetnet.layers.by_class import ByClass, join
from hetnet.networks.actor import Outputs
from hetnet.networks.off_policy_heads import QHead
from hetnet.settings.config import Config
from hetnet_envs.spaces import ActionLayout
from hetnet_envs.team import Team


class QLearning(OffPolicy):
    head = QHead

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.mixer = self.make_mixer()
        if self.segment_buffer:
            self.target_actor, self.target_mixer = Target(self.actor), Target(self.mixer)

    def make_mixer(self) -> nn.Module:
        """A module from `(values, observation, elapsed)` to the values that are trained, `[time, envs, agents]`."""
        raise NotImplementedError

    @classmethod
    def refusal(cls, team: Team, settings: Config) -> str | None:
        for kind in team.classes:
            if (layout := ActionLayout(kind.action_space)).low:
                return (
                    f"picks among discrete actions, but class {kind.name} acts in {kind.action_space}; "
                    f"use --algo {'ppo' if layout.choices else 'masac or ppo'}"
                )
        return None

    def update(self, batch: Segment) -> Update:
        outputs = recompute(self.actor, batch)
        target = self.targets(batch, outputs) if batch.target is None else batch.target
        value = self.mixer(self._values(outputs.distributions, batch.samples), batch.inputs.observation, batch.elapsed)
        losses = {"value_loss": value_loss(value, target), **self.method_losses(batch, outputs, value, target)}
        return Update(losses, batch.active, figures=self.metrics(value, target))

    @torch.no_grad()
    def frame_values(self, segment: Segment, outputs: Outputs | None = None) -> Tensor:
        values, mixer = at_all_frames(self.actor, segment, outputs), self.mixer
        greedy = [head.greedy(by_option) for head, by_option in zip(self._heads, values, strict=True)]
        if self.segment_buffer:
            unread = outputs if len(segment.reward) == 1 else None  # no return looks at the first frame
            values, mixer = at_all_frames(self.target_actor.network, segment, unread), self.target_mixer.network
        mixed: Tensor = mixer(self._values(values, greedy), *segment.frames())
        return mixed

    @property
    def _heads(self) -> ByClass[QHead]:
        return cast(ByClass[QHead], self.actor.heads)

    def _values(self, by_class: list[Tensor], actions: list[Tensor]) -> Tensor:
        return join([head.value(*pair) for head, *pair in zip(self._heads, by_class, actions, strict=True)])
