"""Metrics from an environment's infos: reduced over each agent's episode, then averaged over agents."""

import math
from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from hetnet.settings.bounds import Bound
from hetnet.settings.groups import PlaySettings
from hetnet.system.errors import warn
from hetnet_envs.adapters.infos import VERDICTS
from hetnet_envs.interface import TeamEnv, Transition
from hetnet_envs.support.errors import EnvironmentFault


def wanted_infos(env: TeamEnv, reductions: Mapping[str, str]) -> tuple[str, ...]:
    return (*reductions, *(VERDICTS if env.team.sides else ()))


def warn_of_missing(settings: PlaySettings, seen: Collection[str]) -> None:
    for name in settings.reductions:
        if name not in seen:
            listing = f"the names seen are {', '.join(sorted(seen))}" if seen else "they have held no names"
            setting = "constraints" if name in settings.constraints else "info_metrics"
            warn(f"{setting} names {name}, which has not appeared in the environment's infos; {listing}")


class InfoMetrics:
    """Its `columns` come in pairs: a metric's value in the episode so far, and 1 if any agent has reported it."""

    def __init__(self, env: TeamEnv, device: torch.device, reductions: Mapping[str, str]) -> None:
        team, self.names, self.seen = env.team, list(reductions), set[str]()
        self._read = [*reductions.items(), *((name, "last") for name in VERDICTS if team.sides)]
        groups = [team.own_agents, *team.sides.values()]
        members = [[agent in group for agent in team.agents] for group in map(set, groups)]
        self._members = torch.tensor(members, dtype=torch.float64, device=device)
        # For each metric that is read, each agent's value so far and the number of steps that gave one.
        self.running = self._members.new_zeros(2, env.num_envs, len(self._read), len(team.agents))
        origins = [kind.origin for kind in team.classes for _ in kind.agents]
        kinds = [[origin == kind for origin in origins] for kind in dict.fromkeys(origins)]
        self._classes = self._members.new_tensor(kinds)
        self._is_sum = self._members.new_tensor([reduction == "sum" for reduction in reductions.values()])[:, None] > 0
        self._expected = self._members.new_zeros(len(reductions), len(origins))  # 1 if any of its class has given it
        prefixes = ["", *(f"sides/{side}/" for side in team.sides)]
        metrics = [f"{prefix}info/{name}" for name in reductions for prefix in prefixes]
        pairs = [(f"total:{metric}", f"given:{metric}") for metric in metrics]
        pairs += [(f"{prefix}successes", f"{prefix}judged_episodes") for prefix in prefixes[1:]]
        self.columns = [name for pair in pairs for name in pair]

    def never_given(self) -> list[str]:
        """The `given` columns of the metrics that no agent has reported so far, which therefore have no value."""
        by_column = (self._expected @ self._members.T).flatten().tolist()
        return [name for name, reporters in zip(self.columns[1::2], by_column, strict=False) if not reporters]

    def describe(self) -> list[str]:
        return [f"{name}={reduction}" for name, reduction in self._read]

    def add(self, transition: Transition) -> Tensor:
        """Count one step. Returns `[envs, columns]`."""
        if not (transition.infos or self.seen or self.names):
            return self.running.new_zeros(self.running.shape[1], len(self.columns))
        columns = self._count(transition)
        self.running.masked_fill_(transition.done[:, None, None], 0)
        return columns

    def _count(self, transition: Transition) -> Tensor:
        values, counts = self.running
        self.seen.update(infos := transition.infos or {})
        for index, (name, reduction) in enumerate(self._read):
            if (reported := infos.get(name)) is None:
                continue
            reported, sides = self._by_agent(name, reported), self._members[1:]
            if index >= len(self.names):  # a side's new verdict replaces its earlier ones, even dead agents'
                counts[:, index] *= ((~reported.isnan()).double() @ sides.T @ sides) == 0
            _reduce(reduction, reported, values[:, index], counts[:, index])
        return self._current_columns()

    def add_with_costs(self, transition: Transition, bounds: Mapping[str, Bound]) -> tuple[Tensor, Tensor]:
        """`add`, and `[envs, bounds]`: what the step adds to each bounded metric, in the mean over the team.

        A mean's bound is taken off at each step, or ending an episode early would seem to keep it.
        """
        before, columns = self.running.clone(), self._count(transition)
        costs = []
        for name, (reduction, most) in bounds.items():
            (value, count), (old_value, old_count) = (
                now[:, :, self.names.index(name)] for now in (self.running, before)
            )
            allowed = {"sum": 0 * count, "mean": count - old_count}.get(reduction, count.sign() - old_count.sign())
            costs.append((value - old_value - most * allowed) @ self._members[0] / self._members[0].sum())
        self.running.masked_fill_(transition.done[:, None, None], 0)
        return columns, torch.stack(costs, 1).float()

    def _by_agent(self, name: str, reported: Tensor) -> Tensor:
        _, envs, _, agents = self.running.shape
        if not isinstance(reported, Tensor) or reported.shape not in ((envs,), (envs, 1), (envs, agents)):
            raise EnvironmentFault(f"infos[{name!r}] must be a tensor of the shape [{envs}, {agents}] or [{envs}]")
        return reported.to(self.running).view(envs, -1).expand(envs, agents)

    def _current_columns(self) -> Tensor:
        (values, counts), named = self.running, len(self.names)
        is_mean = values.new_tensor([reduction == "mean" for _, reduction in self._read])[:, None] > 0
        values, given = torch.where(is_mean, values / counts.clamp(min=1), values), (counts > 0).double()
        # [envs, metrics, groups]. Not a matrix product, in which one side's infinity would spoil the others' metrics.
        totals = torch.where(self._members > 0, values[:, :named, None], 0).sum(-1)
        # A sum of nothing is 0, so an agent or an episode with no collision counts too.
        self._expected.add_(given[:, :named].sum(0) @ self._classes.T @ self._classes).clamp_(max=1)
        reporters = torch.where(self._is_sum, self._expected, given[:, :named]) @ self._members.T
        metrics = torch.stack([totals / reporters.clamp(min=1), (reporters + self._is_sum).clamp(max=1)], -1)
        sides, verdicts = self._members[1:].T, given[:, named:]
        judged = (verdicts.sum(1) @ sides).clamp(max=1)
        failed = ((verdicts * (values[:, named:] == 0)).sum(1) @ sides).clamp(max=1)
        return torch.cat([metrics.flatten(1), torch.stack([judged - failed, judged], -1).flatten(1)], 1)


def _reduce(reduction: str, reported: Tensor, so_far: Tensor, count: Tensor) -> None:
    """Fold one step's values into `so_far` and `count`, in place. A mean is kept as its sum."""
    if reduction == "last":
        new = reported
    elif reduction == "max":
        new = reported.maximum(so_far.masked_fill(count == 0, -math.inf))
    else:
        new = so_far + reported
    given = ~reported.isnan()
    so_far.copy_(torch.where(given, new, so_far))
    count += given
