"""PPO (Schulman et al., 2017): several passes over a rollout, in minibatches, on the clipped surrogate loss."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from hetnet.learning.algorithms.actor_critic import ActorCritic, Batch, Scores
from hetnet.learning.kernels import clipped_surrogate
from hetnet.learning.updates import Update


class PPO(ActorCritic):
    recordable = True

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.updates_per_batch = self.settings.ppo_epochs * self.settings.minibatches

    def policy_loss(self, batch: Batch, scores: Scores) -> Tensor:
        return clipped_surrogate(scores.log_prob, batch.scores.log_prob, batch.advantage, self.settings.clip_ratio)

    def updates(self, batch: Batch) -> Iterator[Update]:
        """A minibatch is a choice of copies, so that memory runs through each one's steps in order."""
        for _ in range(self.settings.ppo_epochs):
            if self.settings.minibatches == 1:
                yield self.update(batch)
                continue
            order = torch.randperm(batch.active.shape[1], device=batch.active.device)
            for copies in order.tensor_split(self.settings.minibatches):
                # A worker with fewer copies than minibatches sits some updates out.
                yield self.update(batch.select(copies)) if len(copies) else Update({}, batch.active[:, :0])
