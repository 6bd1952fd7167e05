"""The losses, as pure functions. Each gives one term for each agent and step."""

import torch
from torch import Tensor


def policy_gradient_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """A2C (Mnih et al., 2016): -A log pi(a)."""
    return -advantage * log_prob


def clipped_surrogate_loss(log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor, clip_ratio: Tensor) -> Tensor:
    """PPO (Schulman et al., 2017): -min(rho A, clip(rho, 1 - eps, 1 + eps) A), with rho = pi(a) / pi_old(a)."""
    ratio = (log_prob - old_log_prob).clamp(max=20).exp()  # an infinite ratio would make the gradient NaN
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip_ratio, 1 + clip_ratio) * advantage)


def value_loss(value: Tensor, target: Tensor) -> Tensor:
    """(V - target)^2 / 2."""
    return (value - target).square() / 2
