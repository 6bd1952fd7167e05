"""A2C (Mnih et al., 2016): one update for each rollout, on -A log pi(a)."""

from torch import Tensor

from hetnet.algorithms.actor_critic import ActorCritic, Batch, Scores
from hetnet.algorithms.losses import policy_gradient_loss


class A2C(ActorCritic):
    keeps_graph = True  # it updates once, with the weights that acted, so the rollout needs no second pass

    def policy_loss(self, batch: Batch, scores: Scores) -> Tensor:
        return policy_gradient_loss(scores.log_prob, batch.advantage)
