"""A2C (Mnih et al., 2016): one update for each rollout, on -A log pi(a)."""

from torch import Tensor

from hetnet.algorithms.actor_critic import ActorCritic, Batch, Scores
from hetnet.algorithms.losses import policy_gradient_loss


class A2C(ActorCritic):
    keeps_graph = True  # the weights have not changed since acting, so nothing need be computed again

    def policy_loss(self, batch: Batch, scores: Scores) -> Tensor:
        return policy_gradient_loss(scores.log_prob, batch.advantage)
