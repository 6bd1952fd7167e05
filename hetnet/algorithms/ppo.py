"""PPO (Schulman et al., 2017): several passes over a rollout, in minibatches, on the clipped surrogate loss."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from hetnet.algorithms.actor_critic import ActorCritic, Batch, Scores
from hetnet.algorithms.losses import clipped_surrogate_loss
from hetnet.algorithms.updates import Update, minibatches, sitting_out
from hetnet.settings.defaults import BY_ALGORITHM


class PPO(ActorCritic):
    defaults = BY_ALGORITHM["ppo"]

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.updates_per_batch = self.settings.ppo_epochs * self.settings.minibatches

    def policy_loss(self, batch: Batch, scores: Scores) -> Tensor:
        return clipped_surrogate_loss(
            scores.log_prob, batch.scores.log_prob, batch.advantage, self.scalars["clip_ratio"]
        )

    def drift_metrics(self, log_ratio: Tensor) -> dict[str, Tensor]:
        return super().drift_metrics(log_ratio) | {
            "clipped_share": (log_ratio.exp() - 1).abs() > self.scalars["clip_ratio"]
        }

    def updates(self, batch: Batch) -> Iterator[Update]:
        def update(minibatch: Batch | None) -> Update:
            return self.update(minibatch) if minibatch else sitting_out(batch.active)

        # No variable keeps a minibatch, so a recording need not gather the parts that the losses leave unread.
        return map(update, minibatches(batch, self.settings))


class MAPPO(PPO):
    """PPO with no messages, whose critic reads the global state (Yu et al., 2022)."""

    defaults = BY_ALGORITHM["mappo"]


class IPPO(PPO):
    """PPO with no messages and no global state (de Witt et al., 2020)."""

    defaults = BY_ALGORITHM["ippo"]
