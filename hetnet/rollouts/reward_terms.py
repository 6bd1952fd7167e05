"""Reward terms: each turns a rollout's rewards into the rewards that are learned from. Logs show the environment's."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from hetnet.communication.neighbors import filled, of_senders
from hetnet.layers.by_class import by_agent, join, split
from hetnet.layers.scalars import Plugin
from hetnet.rollouts.novelty import novelty_bonus
from hetnet.rollouts.rollout import Rollout
from hetnet.settings.bounds import multiplier_name
from hetnet.settings.config import Config
from hetnet.system.errors import BadInputError
from hetnet_envs.support.records import constant, map_tensors
from hetnet_envs.team import Team

LEAST_REWARD_SIZE = 1e-6  # with no rewards, any size will do: advantages are normalized


class RewardTerm(Plugin):
    def __init__(self, team: Team, settings: Config) -> None:
        super().__init__()
        self.team, self.settings = team, settings

    def forward(self, rollout: Rollout) -> Tensor:
        """The new `[time, envs, agents]` rewards, from `rollout.reward`. No gradient flows through them."""
        raise NotImplementedError("a reward term must define forward")

    def losses(self, rollout: Rollout) -> dict[str, Tensor]:
        """What trains the term's own parameters, by name, each `[time, envs, agents]`."""
        return {}


class Shaping(RewardTerm):
    """Add the environment's own shaped reward, if it has one. Its weight fades, so that it cannot bias the result."""

    def forward(self, rollout: Rollout) -> Tensor:
        return rollout.reward if rollout.shaping is None else rollout.reward + self.scalars["shaping"] * rollout.shaping


class SplitAmongNeighbors(RewardTerm):
    """`--split_rewards`: neighbours of one class that are rewarded at the same step divide their rewards."""

    def forward(self, rollout: Rollout) -> Tensor:
        neighbors = rollout.observation.neighbors
        return rollout.reward if neighbors is None else split_rewards(rollout.reward, neighbors, self.team)


class Costs(RewardTerm):
    """`--step_cost` and `--comm_cost`: subtract a cost for each step, and for each bit sent."""

    def forward(self, rollout: Rollout) -> Tensor:
        return rollout.reward - self.scalars["step_cost"] - self.scalars["comm_cost"] * rollout.bits


class MixWithinTeam(RewardTerm):
    """`--mean_ratio` and `--worst_ratio`: move each agent's reward towards its side's mean, or its lowest."""

    def forward(self, rollout: Rollout) -> Tensor:
        mix = partial(mix_rewards, mean_ratio=self.scalars["mean_ratio"], worst_ratio=self.scalars["worst_ratio"])
        return within_sides(mix, rollout.reward, rollout.active, self.team.side_numbers)


class Penalties(RewardTerm):
    """`--constraints`: r - sum of multiplier * cost. A cost is the team's, since one agent may cause another's."""

    def forward(self, rollout: Rollout) -> Tensor:
        assert rollout.costs is not None
        multipliers = torch.stack([self.scalars[multiplier_name(name)] for name in self.settings.constraints])
        return rollout.reward - (rollout.costs * multipliers).sum(-1, keepdim=True)


class Novelty(RewardTerm):
    """`--novelty`: add a bonus for rare observations, in proportion to the mean size of the batch's rewards."""

    def forward(self, rollout: Rollout) -> Tensor:
        by_class = zip(rollout.observation.features, split(rollout.active, self.team), strict=True)
        bonus = join([novelty_bonus(observations, active) for observations, active in by_class])
        size = (rollout.reward.abs() * rollout.active).sum() / rollout.active.sum().clamp(min=1)
        return rollout.reward + self.scalars["novelty"] * size.clamp(min=LEAST_REWARD_SIZE) * bonus


class RewardTerms(nn.Module):
    """The built-in terms, then the user's in the order given, and last the novelty bonus, which they need not see."""

    def __init__(self, team: Team, settings: Config, users: Sequence[type[RewardTerm]]) -> None:
        super().__init__()
        built_in = [Shaping, *([SplitAmongNeighbors] if settings.split_rewards else []), Costs, MixWithinTeam]
        built_in += [Penalties] if settings.constraints else []
        self.built_in = nn.ModuleList(kind(team, settings) for kind in built_in)
        # By name, so that `--load` finds a term's weights wherever it stands in the list.
        self.users = nn.ModuleDict({kind.__name__: kind(team, settings) for kind in users})
        if len(self.users) < len(users):
            raise BadInputError("reward_terms has two classes of one name; name each once, or rename one")
        self.novelty = Novelty(team, settings) if settings.novelty or "novelty" in settings.schedule else None
        self.have_losses = any(kind.losses is not RewardTerm.losses for kind in users)

    def forward(self, rollout: Rollout) -> tuple[Rollout, dict[str, Tensor]]:
        """The rollout with its new rewards, and what each of the user's terms has added, by the term's name."""
        added = {}
        for term in self.built_in:
            rollout = rollout._replace(reward=term(rollout))
        for name, term in self.users.items():
            reward = term(rollout._replace(reward=rollout.reward.clone()))  # it may change them in place
            if not isinstance(reward, Tensor) or reward.shape != rollout.reward.shape:
                found = f"the shape {list(reward.shape)}" if isinstance(reward, Tensor) else type(reward).__name__
                raise BadInputError(f"{name} returned {found}, but rewards must be [time, envs, agents]")
            reward = reward.detach().to(rollout.reward)
            added[name], rollout = reward - rollout.reward, rollout._replace(reward=reward)
        return rollout._replace(reward=self.novelty(rollout)) if self.novelty else rollout, added

    def losses(self, rollout: Rollout) -> dict[str, Tensor]:
        """The losses of all terms, added up by name. They send the actor's weights no gradient."""
        rollout = rollout._replace(outputs=map_tensors(Tensor.detach, rollout.outputs))
        losses: dict[str, Tensor] = {}
        for term in self.users.children():
            assert isinstance(term, RewardTerm)
            for name, loss in term.losses(rollout).items():
                losses[name] = losses[name] + loss if name in losses else loss
        return losses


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
    numbers = tuple(1 + origins.index(origin) for origin in origins)
    kinds = by_agent(constant(numbers, torch.long, reward.device), team)
    paid = kinds * (reward > 0)
    theirs = of_senders(paid.flatten(0, 1), neighbors.flatten(0, 1)).view_as(neighbors)
    rivals = ((theirs == kinds[:, None]) & filled(neighbors)).sum(-1)
    return torch.where(reward > 0, reward / (1 + rivals), reward)


def within_sides(mix: Callable[[Tensor, Tensor], Tensor], reward: Tensor, active: Tensor, sides: list[int]) -> Tensor:
    """`mix(reward, active)` for each side by itself. `sides` has the number of each agent's side."""
    if len(set(sides)) == 1:
        return mix(reward, active)
    by_side = [tuple(side == number for side in sides) for number in sorted(set(sides))]
    members = [constant(flags, reward.dtype, reward.device) for flags in by_side]
    return torch.stack([mix(reward, active * flags) * flags for flags in members]).sum(0)
