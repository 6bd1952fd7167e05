"""The figures that an environment tells in its infos: reduced over each agent's episode, then averaged over agents."""

import logging
import math
from collections.abc import Collection, Iterable, Mapping

import torch
from torch import Tensor

from hetnet_envs.adapters.infos import VERDICTS
from hetnet_envs.interface import TeamEnv, Transition
from hetnet_envs.support.errors import EnvironmentFault


def wanted_infos(env: TeamEnv, reductions: Mapping[str, str]) -> tuple[str, ...]:
    return (*reductions, *(VERDICTS if env.team.sides else ()))


def warn_of_missing(wanted: Iterable[str], seen: Collection[str]) -> None:
    for name in wanted:
        if name not in seen:
            listing = f"the names seen are {', '.join(sorted(seen))}" if seen else "they have held no names"
            logging.getLogger("hetnet").warning(
                "warning: info_metrics names %s, which has not appeared in the environment's infos; %s", name, listing
            )


class InfoMetrics:
    """Its `columns` come in pairs: a figure as the episode stands, and 1 if anyone has given it."""

    def __init__(self, env: TeamEnv, device: torch.device, reductions: Mapping[str, str]) -> None:
        team, self.names, self.seen = env.team, list(reductions), set[str]()
        self._read = [*reductions.items(), *((name, "last") for name in VERDICTS if team.sides)]
        groups = [team.own_agents, *team.sides.values()]
        members = [[agent in group for agent in team.agents] for group in map(set, groups)]
        self._members = torch.tensor(members, dtype=torch.float64, device=device)
        # For each figure that is read, each agent's value so far and the number of steps that gave one.
        self.running = self._members.new_zeros(2, env.num_envs, len(self._read), len(team.agents))
        origins = [kind.origin for kind in team.classes for _ in kind.agents]
        kinds = [[origin == kind for origin in origins] for kind in dict.fromkeys(origins)]
        self._classes = self._members.new_tensor(kinds)
        self._is_sum = self._members.new_tensor([reduction == "sum" for reduction in reductions.values()])[:, None] > 0
        self._expected = self._members.new_zeros(len(reductions), len(origins))  # 1 if any of its class has given it
        prefixes = ["", *(f"sides/{side}/" for side in team.sides)]
        figures = [f"{prefix}info/{name}" for name in reductions for prefix in prefixes]
        pairs = [(f"total:{figure}", f"given:{figure}") for figure in figures]
        pairs += [(f"{prefix}successes", f"{prefix}judged_episodes") for prefix in prefixes[1:]]
        self.columns = [name for pair in pairs for name in pair]

    def never_given(self) -> list[str]:
        """The `given` columns of the figures that nobody has told so far, which therefore have no value."""
        told = (self._expected @ self._members.T).flatten().tolist()
        return [name for name, tellers in zip(self.columns[1::2], told, strict=False) if not tellers]

    def describe(self) -> list[str]:
        return [f"{name}={reduction}" for name, reduction in self._read]

    def add(self, transition: Transition) -> Tensor:
        """Count one step. Returns `[envs, columns]`."""
        values, counts = self.running
        if not (transition.infos or self.seen or self.names):
            return self.running.new_zeros(len(values), len(self.columns))
        self.seen.update(infos := transition.infos or {})
        for index, (name, reduction) in enumerate(self._read):
            if (told := infos.get(name)) is None:
                continue
            told, sides = self._by_agent(name, told), self._members[1:]
            if index >= len(self.names):  # a side's verdict replaces its earlier ones, those of its dead too
                counts[:, index] *= ((~told.isnan()).double() @ sides.T @ sides) == 0
            _reduce(reduction, told, values[:, index], counts[:, index])
        columns = self._standing()
        self.running.masked_fill_(transition.done[:, None, None], 0)
        return columns

    def _by_agent(self, name: str, told: Tensor) -> Tensor:
        _, envs, _, agents = self.running.shape
        if not isinstance(told, Tensor) or told.shape not in ((envs,), (envs, 1), (envs, agents)):
            raise EnvironmentFault(f"infos[{name!r}] must be a tensor of the shape [{envs}, {agents}] or [{envs}]")
        return told.to(self.running).view(envs, -1).expand(envs, agents)

    def _standing(self) -> Tensor:
        (values, counts), reported = self.running, len(self.names)
        is_mean = values.new_tensor([reduction == "mean" for _, reduction in self._read])[:, None] > 0
        values, given = torch.where(is_mean, values / counts.clamp(min=1), values), (counts > 0).double()
        # [envs, figures, groups]. Not a matrix product, in which one side's infinity would spoil the others' figures.
        totals = torch.where(self._members > 0, values[:, :reported, None], 0).sum(-1)
        # A sum of nothing is 0, so an agent or an episode with no collision counts too.
        self._expected = (self._expected + given[:, :reported].sum(0) @ self._classes.T @ self._classes).clamp(max=1)
        tellers = torch.where(self._is_sum, self._expected, given[:, :reported]) @ self._members.T
        figures = torch.stack([totals / tellers.clamp(min=1), (tellers + self._is_sum).clamp(max=1)], -1)
        sides, verdicts = self._members[1:].T, given[:, reported:]
        judged = (verdicts.sum(1) @ sides).clamp(max=1)
        failed = ((verdicts * (values[:, reported:] == 0)).sum(1) @ sides).clamp(max=1)
        return torch.cat([figures.flatten(1), torch.stack([judged - failed, judged], -1).flatten(1)], 1)


def _reduce(reduction: str, told: Tensor, so_far: Tensor, count: Tensor) -> None:
    """In place. A mean is kept as its sum."""
    if reduction == "last":
        new = told
    elif reduction == "max":
        new = told.maximum(so_far.masked_fill(count == 0, -math.inf))
    else:
        new = so_far + told
    given = ~told.isnan()
    so_far.copy_(torch.where(given, new, so_far))
    count += given
