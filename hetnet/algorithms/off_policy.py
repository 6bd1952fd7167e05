"""What the off-policy algorithms share: the replay buffer, TD(lambda) targets and the scale of values."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from hetnet.algorithms.algorithm import ReturnTracking
from hetnet.algorithms.losses import clipped_surrogate_loss
from hetnet.algorithms.segments import Segment, as_team, segment_of
from hetnet.algorithms.targets import Target
from hetnet.algorithms.updates import Update, minibatches, sitting_out
from hetnet.compiler import on_host
from hetnet.layers.normalizer import Measured, Normalizer
from hetnet.networks.actor import Outputs
from hetnet.networks.critics.team_view import presence, side_members, side_sums
from hetnet.networks.off_policy_heads import ExploringHead
from hetnet.rollouts.replay_buffer import ReplayBuffer
from hetnet.rollouts.rollout import Rollout
from hetnet.system.devices import send_to
from hetnet.system.identity import worker_info


class OffPolicy(ReturnTracking):
    """With `replay_steps` it learns from a replay buffer, and without, from each rollout as PPO does."""

    value_of = "agent"  # or "team": the agents of one side learn one value, from their mean reward
    members: Tensor

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        settings, worker = self.settings, worker_info()
        self.register_buffer("members", side_members(self.actor.team), persistent=False)
        self.return_scale = Normalizer([True])
        self._chooses_within_step = self.actor.chooses_within_step()
        self.updates_per_batch = settings.ppo_epochs * settings.minibatches
        if settings.replay_steps:
            self.segment_buffer = ReplayBuffer(math.ceil(settings.replay_steps / settings.rollout_steps / worker.count))
            self.updates_per_batch, self.update_period = settings.replay_updates, 1
            self._sample_size = max(1, len(worker.share(math.ceil(settings.replay_batch / settings.rollout_steps))))

    def frame_values(self, segment: Segment, outputs: Outputs | None = None) -> Tensor:
        """V of each of the segment's frames, `[frames, envs, agents]`. `outputs` are the actor's for its steps."""
        raise NotImplementedError

    @property
    def unit(self) -> Tensor:
        """The reward that a value of 1 stands for: about the root mean square of the returns so far."""
        return torch.hypot(self.return_scale.mean.float(), self.return_scale.deviation.float())

    @torch.no_grad()
    def targets(self, segment: Segment, outputs: Outputs | None = None) -> Tensor:
        values = self.frame_values(segment, outputs)
        if self.value_of == "team":  # with nobody there, a value is never trained
            values = torch.where(side_sums(presence(segment.frames()[0]), self.members) > 0, values, 0)
        return segment.returns(values, self.unit, self.scalars["gamma"], self.scalars["td_lambda"])

    def method_losses(self, segment: Segment, outputs: Outputs, value: Tensor, target: Tensor) -> dict[str, Tensor]:
        """The method's losses. Its own choices, such as silence, have no Q-values, so they learn by PPO's loss."""
        log_prob, losses = outputs.extras.log_prob, outputs.extras.losses
        if log_prob is None or segment.choice_log_prob is None:
            return losses
        with torch.no_grad():
            if self._chooses_within_step:  # a value that has seen the choice would cancel the credit for it
                value = self.frame_values(segment._replace(inputs=segment.inputs._replace(draws=None)))[: len(target)]
            advantage = target - value
        choice_loss = clipped_surrogate_loss(log_prob, segment.choice_log_prob, advantage, self.scalars["clip_ratio"])
        return losses | {"choice_loss": choice_loss}

    def metrics(self, value: Tensor, target: Tensor) -> dict[str, Tensor]:
        metrics = {"q_value": self.unit * value.detach(), "td_error": self.unit * (target - value.detach()).abs()}
        if issubclass(self.head, ExploringHead):
            metrics["epsilon"] = self.scalars["epsilon"]
        if self.segment_buffer:
            fill = self.segment_buffer.size().float() / self.segment_buffer.capacity
            metrics["replay_fill"] = send_to(value.device, fill)
        return metrics

    def prepare(self, rollout: Rollout) -> Segment:
        new_life = rollout.inputs.observation.new_life
        if self.value_of == "team":
            rollout, new_life = as_team(rollout, self.members), (rollout.elapsed == 0)[..., None].expand_as(new_life)
        earned = self._earned_so_far(rollout.reward, new_life)
        segment = segment_of(rollout, self.actor)
        if self.segment_buffer is None:
            return segment._replace(target=self.targets(segment, rollout.outputs), earned=earned)
        on_host(self.segment_buffer.add, segment, segment.finite())
        return segment._replace(earned=earned)

    def measure(self, batch: Segment) -> Iterator[Measured]:
        assert batch.earned is not None
        yield self.return_scale, self.return_scale.measure(batch.earned[..., None], batch.active)

    def samples(self, batch: Segment) -> Iterator[Segment | None]:
        """For each update, this worker's share of its segments, or None if it has none."""
        if self.segment_buffer is None:
            yield from minibatches(batch, self.settings)
            return
        for _ in range(self.updates_per_batch):
            yield self.segment_buffer.sample(self._sample_size, like=batch._replace(earned=None))

    def updates(self, batch: Segment) -> Iterator[Update]:
        for segment in self.samples(batch):
            yield self.update(segment) if segment else sitting_out(batch.active)

    def after_load(self) -> None:
        self._update_targets(1.0)

    def after_step(self) -> None:
        self._update_targets(self.scalars.number("target_rate"))

    def _update_targets(self, rate: float) -> None:
        for child in self.children():
            if isinstance(child, Target):
                child.follow(rate)
