"""Sharing rewards within a team, as pure functions of `[time, envs, agents]` tensors."""

from collections.abc import Callable

import torch
from torch import Tensor

from hetnet.communication.neighbors import filled, of_senders
from hetnet.layers.by_class import by_agent
from hetnet_envs.team import Team


def mean_reward(reward: Tensor, active: Tensor) -> Tensor:
    """The mean over the agents that acted, `[time, envs, 1]`."""
    return (reward * active).sum(-1, keepdim=True) / active.sum(-1, keepdim=True).clamp(min=1)


def worst_reward(reward: Tensor, active: Tensor) -> Tensor:
    """The lowest among the agents that acted, `[time, envs, 1]`; 0 if none did."""
    lowest = reward.masked_fill(active == 0, torch.inf).amin(-1, keepdim=True)
    return lowest.masked_fill(lowest == torch.inf, 0)


def mix_rewards(
    reward: Tensor, active: Tensor, mean_ratio: Tensor | float, worst_ratio: Tensor | float = 0.0
) -> Tensor:
    """An agent's own reward, moved mean_ratio of the way to the team's mean, then worst_ratio of it to the lowest.

    A team that is done when its last member is, as in predator-prey, needs the lowest: under the mean, agents drift
    apart.
    """
    mixed = torch.lerp(reward, mean_reward(reward, active), mean_ratio)
    return torch.lerp(mixed, worst_reward(reward, active), worst_ratio)


def split_rewards(reward: Tensor, neighbors: Tensor, team: Team) -> Tensor:
    """Divide a positive reward by 1 + the number of neighbours of the same class that get one at that step.

    Where all who are near an event are paid in full, agents learn to follow each other, and cover less ground.
    """
    origins = [kind.origin for kind in team.classes]
    kinds = by_agent(torch.tensor([1 + origins.index(origin) for origin in origins], device=reward.device), team)
    paid = kinds * (reward > 0)
    theirs = of_senders(paid.flatten(0, 1), neighbors.flatten(0, 1)).view_as(neighbors)
    rivals = ((theirs == kinds[:, None]) & filled(neighbors)).sum(-1)
    return torch.where(reward > 0, reward / (1 + rivals), reward)


def within_sides(mix: Callable[[Tensor, Tensor], Tensor], reward: Tensor, active: Tensor, sides: list[int]) -> Tensor:
    """`mix(reward, active)` for each side by itself. `sides` has the number of each agent's side."""
    if len(set(sides)) == 1:
        return mix(reward, active)
    members = [reward.new_tensor([side == number for side in sides]) for number in sorted(set(sides))]
    return torch.stack([mix(reward, active * flags) * flags for flags in members]).sum(0)
