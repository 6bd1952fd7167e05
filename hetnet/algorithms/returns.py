"""Returns and advantages, as pure functions of `[time, envs, agents]` tensors."""

import torch
from torch import Tensor

from hetnet.ops.scans import sum_backward, sum_forward


def generalized_advantages(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: Tensor,
    gae_lambda: Tensor,
) -> Tensor:
    """Generalized advantage estimation (Schulman et al., 2016).

        delta_t = r_t + gamma V(s_t+1) - V(s_t),    A_t = delta_t + gamma lambda A_t+1

    V(s_t+1) is 0 after a termination. After a truncation, `next_value` must be that of the true final observation.
    Either one ends the sum. `gae_lambda` may differ from step to step: where it is 1, V(s_t+1) drops out.
    """
    delta = reward + gamma * next_value * ~terminated - value
    return sum_backward(delta, carry=gamma * gae_lambda * ~(terminated | truncated))


def lambda_returns(
    reward: Tensor, next_value: Tensor, terminated: Tensor, goes_on: Tensor, gamma: Tensor, td_lambda: Tensor
) -> Tensor:
    """Peng and Williams (1996): G_t = r_t + gamma [(1 - lambda) V_t+1 + lambda G_t+1].

    Where the next step's return is not known (`goes_on` is false), V_t+1 stands for it. After a termination both are 0.
    """
    carried = td_lambda * (goes_on & ~terminated)
    return sum_backward(reward + gamma * (1 - carried) * torch.where(terminated, 0, next_value), gamma * carried)


def centred_on_return_to_go(earned: Tensor, reward: Tensor, active: Tensor, elapsed: Tensor) -> Tensor:
    """With no discount, a reward at step t is part of t + 1 returns, so the mean return is that of (t + 1) r_t.

    Centred on what has been earned so far, a new critic would take a late reward for a small one.
    """
    gap = ((elapsed[..., None] + 1) * reward - earned) * active
    return earned + gap.sum((0, 1)) / active.sum((0, 1)).clamp(min=1)


def time_baseline(advantage: Tensor, active: Tensor, elapsed: Tensor, prior: float = 4.0) -> Tensor:
    """The mean advantage of that agent's other steps at the same `[time, envs]` elapsed time, shrunk if few.

    No action changes it, so subtracting it adds no bias. It removes what a critic has yet to learn of the time left.
    """
    times = elapsed.flatten()
    index = torch.searchsorted(times.sort().values, times)  # alike for equal times; unlike `unique`, of a fixed size
    samples = torch.stack([advantage * active, active], -1).flatten(0, 1)
    totals = torch.zeros_like(samples).index_add_(0, index, samples)
    total, count = (totals[index] - samples).unbind(-1)
    return (total / (count + prior)).view_as(advantage)


def discounted_so_far(reward: Tensor, new_life: Tensor, before: Tensor, gamma: Tensor) -> Tensor:
    """G_t = r_t + gamma G_t-1 within each agent's episode, where `before` is G of the step before the first.

    Value targets are normalized by the statistics of G. Their own would feed back, since a target holds the critic's
    output times that very scale, and can then grow a thousandfold within a few batches.
    """
    return sum_forward(reward, gamma * ~new_life, before)


def variance(values: Tensor, active: Tensor) -> Tensor:
    """Over the steps in which an agent acted."""
    count = active.sum().clamp(min=1)
    return ((values - (values * active).sum() / count).square() * active).sum() / count
