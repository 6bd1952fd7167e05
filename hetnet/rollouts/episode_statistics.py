"""Counting episodes and messages. Everything is a sum, so that workers and batches combine by adding."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from hetnet.communication.transport import Traffic
from hetnet.rollouts.info_metrics import InfoMetrics
from hetnet_envs.adapters.infos import VERDICTS
from hetnet_envs.interface import Observation, TeamEnv, Transition

TRAFFIC = ("bits_sent", "links_used", "links_possible", "agent_steps")
LONGEST_WAIT = 10_000  # steps; a longer episode may never end, so the others' metrics stop waiting for it


class EpisodeStatistics:
    """The running totals of each environment's episode: its steps, each agent's return, counts and infos."""

    def __init__(self, env: TeamEnv, device: torch.device, info_metrics: Mapping[str, str]) -> None:
        self.team, self.count_names, self.infos = env.team, env.count_names, InfoMetrics(env, device, info_metrics)
        width = 1 + len(self.team.agents) + len(self.count_names)
        self.running = torch.zeros(env.num_envs, width, dtype=torch.float64, device=device)
        self.row_size = 3 + width + len(self.infos.columns)

    def clear(self) -> None:
        self.running.zero_()
        self.infos.running.zero_()

    def drop(self, which: Tensor) -> None:
        """Forget the episodes under way in the environments where `[envs]` is true."""
        self.running = self.running.masked_fill(which[:, None], 0)
        self.infos.running.masked_fill_(which[:, None, None], 0)

    def elapsed(self) -> Tensor:
        """`[envs]`: the steps that each episode has had."""
        return self.running[:, 0].float()

    def add(self, transition: Transition) -> Tensor:
        """Count one step. Returns each environment's row, `[envs, columns]`, as if its episode ended here."""
        return self.add_step(self.step_row(transition), transition.done)

    def step_row(self, transition: Transition, infos: Tensor | None = None) -> Tensor:
        """One step's columns: 1 (episodes), has a verdict, success, 1 (steps), rewards, counts, info metrics.

        `infos` are the last of those, if they have been counted already.
        """
        reward, success, counts = transition.reward, transition.success, transition.counts
        if transition.arrival_reward is not None:
            reward = reward + transition.arrival_reward
        ones = reward.new_ones(len(reward), 1)
        verdict = [reward.new_zeros(len(reward), 2)] if success is None else [ones, success[:, None]]
        steps = ones if transition.idle is None else ~transition.idle[:, None]
        columns = [ones, *verdict, steps, reward, *([] if counts is None else [counts])]
        if self.infos.columns:
            columns.append(self.infos.add(transition) if infos is None else infos)
        return torch.cat(columns, 1)

    def add_step(self, row: Tensor, done: Tensor) -> Tensor:
        end = 3 + self.running.shape[1]
        totals = self.running + row[:, 3:end]
        self.running = totals.masked_fill(done[:, None], 0)
        return torch.cat([row[:, :3], totals, row[:, end:]] if self.infos.columns else [row[:, :3], totals], 1)

    def named(self, rows: Tensor) -> dict[str, Tensor]:
        """Name the columns of rows from `add`, or of their sum. The unprefixed returns leave out the opponents."""
        team, (episodes, judged, successes, steps) = self.team, rows[..., :4].unbind(-1)
        sizes = [len(team.agents), len(self.count_names), len(self.infos.columns)]
        returns, counts, infos = rows[..., 4:].split(sizes, -1)
        named = {"episodes": episodes, "judged_episodes": judged, "successes": successes, "episode_steps": steps}
        sides = {f"sides/{side}/": agents for side, agents in team.sides.items()}
        for prefix, agents in {"": team.own_agents or team.agents, **sides}.items():
            members = returns[..., team.places(agents)] if team.sides else returns
            named |= {f"{prefix}team_return": members.sum(-1), f"{prefix}agent_return": members.mean(-1)}
        for kind, members in zip(team.classes, returns.split(team.counts, -1), strict=True):
            named[f"class_return/{kind.name}"] = members.mean(-1)
        named |= {f"count/{name}": count for name, count in zip(self.count_names, counts.unbind(-1), strict=True)}
        named |= dict(zip(self.infos.columns, infos.unbind(-1), strict=True))
        own_sides = [side for side in team.sides if side not in team.opponents]
        if len(own_sides) == 1 and self.infos.seen.intersection(VERDICTS):
            named |= {name: named[f"sides/{own_sides[0]}/{name}"] for name in ("judged_episodes", "successes")}
        return named

    def sums(self, ended: Tensor, traffic: Tensor | None = None) -> dict[str, float]:
        """A stat from the summed rows of ended episodes, and the summed `step_traffic`."""
        named = {name: float(total) for name, total in self.named(ended.cpu()).items()}
        named |= dict.fromkeys(self.infos.never_given(), 0.0)
        return named if traffic is None else named | dict(zip(TRAFFIC, traffic.tolist(), strict=True))


class PendingEpisodes:
    """Episodes that have ended, held back until all that began no later have ended too.

    The first to end are the short ones, which on most tasks are the successes. When an episode begins says nothing
    about its length, so all that began before some step are a fair sample.
    """

    def __init__(self, episodes: EpisodeStatistics) -> None:
        self.episodes = episodes
        # Summed rows of `EpisodeStatistics.add`, by the steps since their episodes began.
        self.by_age = episodes.running.new_zeros(1, episodes.row_size)

    def add(self, ended: Tensor) -> None:
        """From a rollout's `[time, envs, columns]` rows, which are 0 where no episode ended."""
        since_end = torch.arange(len(ended) - 1, -1, -1, device=ended.device)[:, None]
        self.by_age = torch.cat([ended.new_zeros(len(ended), ended.shape[2]), self.by_age])
        ages = (since_end + ended[..., 3].long()).clamp(max=len(self.by_age) - 1)
        self.by_age.index_add_(0, ages.flatten(), ended.flatten(0, 1))

    def oldest_running(self) -> int:
        elapsed = self.episodes.elapsed()
        return int((elapsed * (elapsed <= LONGEST_WAIT)).max())

    def release(self, oldest_running: int) -> dict[str, float]:
        """Remove and sum the episodes that began before the oldest one that is still running in any worker."""
        self.by_age, released = self.by_age[: oldest_running + 1], self.by_age[oldest_running + 1 :]
        return self.episodes.sums(released.sum(0))


def step_traffic(traffic: Traffic, observation: Observation) -> Tensor:
    """One step's totals of the quantities in `TRAFFIC`, as `[envs, len(TRAFFIC)]`."""
    active = observation.present()
    present = (active if observation.opposed is None else active | observation.opposed).sum(1)
    pairs = present * (present - 1)
    totals = traffic.bits.sum(1), traffic.used.sum((1, 2)), pairs, active.sum(1)
    return torch.stack([total.double().expand(len(active)) for total in totals], 1)


def results(sums: Mapping[str, float]) -> dict[str, Any]:
    """Turn `EpisodeStatistics.sums` into the means that are logged. A mean of nothing is None."""

    def mean(total: str, count: str = "episodes") -> float | None:
        return sums[total] / sums[count] if sums.get(count) else None

    def family(prefix: str) -> dict[str, float | None]:
        return {name.removeprefix(prefix): mean(name) for name in sums if name.startswith(prefix)}

    def outcome(prefix: str) -> dict[str, Any]:
        judged = sums.get(f"{prefix}judged_episodes")  # the rate is of all episodes, since some report only their wins
        return {
            "success_rate": mean(f"{prefix}successes") if judged else None,
            "team_return": mean(f"{prefix}team_return"),
            "agent_return": mean(f"{prefix}agent_return"),
        }

    def infos(prefix: str) -> dict[str, Any]:
        start = f"{prefix}info/"
        metrics = {name: mean(f"total:{start}{name}", f"given:{start}{name}") for name in family(f"total:{start}")}
        return {"info": metrics} if metrics else {}

    sides = [name.removesuffix("/judged_episodes") for name in family("sides/") if name.endswith("/judged_episodes")]
    by_side = {side: outcome(f"sides/{side}/") | infos(f"sides/{side}/") for side in sides}
    return {
        "episodes": int(sums.get("episodes", 0)),
        "episode_steps": mean("episode_steps"),
        **outcome(""),
        "class_return": family("class_return/"),
        **family("count/"),
        **infos(""),
        **({"sides": by_side} if sides else {}),
        "bits_per_agent_step": mean("bits_sent", "agent_steps"),
        "link_share": mean("links_used", "links_possible") or 0.0,
    }
