"""Counting episodes and messages. Everything is a sum, so that workers and batches combine by adding."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from hetnet.policies.channel.traffic import Traffic
from hetnet_envs.interface import Observation, TeamEnv, Transition

TRAFFIC = ("bits_sent", "links_used", "links_possible", "agent_steps")
LONGEST_WAIT = 10_000  # steps; an episode that runs longer may never end, so the others' figures stop waiting for it


def step_row(transition: Transition) -> Tensor:
    """`[envs, columns]`: one episode, whether it is judged, its success, one step, the rewards, the task's counts."""
    reward, success, counts = transition.reward, transition.success, transition.counts
    if transition.arrival_reward is not None:
        reward = reward + transition.arrival_reward
    ones = torch.ones_like(reward[:, :1])
    verdict = [ones * 0, ones * 0] if success is None else [ones, success[:, None]]
    return torch.cat([ones, *verdict, ones, reward, *([] if counts is None else [counts])], 1)


class EpisodeTally:
    """The running totals of each copy's episode: its steps, each agent's return, and the task's counts."""

    def __init__(self, env: TeamEnv, device: torch.device) -> None:
        self.team, self.count_names = env.team, env.count_names
        width = 1 + len(self.team.agents) + len(self.count_names)
        self.running = torch.zeros(env.num_envs, width, dtype=torch.float64, device=device)

    def elapsed(self) -> Tensor:
        """`[envs]`: the steps that each episode has had."""
        return self.running[:, 0].float()

    def add(self, transition: Transition) -> Tensor:
        """Count one step. Returns each copy's row, `[envs, columns]`, as if its episode ended here."""
        return self.add_step(step_row(transition), transition.done)

    def add_step(self, row: Tensor, done: Tensor) -> Tensor:
        totals = self.running + row[:, 3:]
        self.running = totals.masked_fill(done[:, None], 0)
        return torch.cat([row[:, :3], totals], 1)

    def named(self, rows: Tensor) -> dict[str, Tensor]:
        """The columns of rows from `add`, or of their sum."""
        episodes, judged, successes, steps = rows[..., :4].unbind(-1)
        returns, counts = rows[..., 4:].split([len(self.team.agents), len(self.count_names)], -1)
        classes = zip(self.team.classes, returns.split(self.team.counts, -1), strict=True)
        return {
            "episodes": episodes,
            "judged_episodes": judged,
            "successes": successes,
            "episode_steps": steps,
            "team_return": returns.sum(-1),
            "agent_return": returns.mean(-1),
            **{f"class_return/{kind.name}": members.mean(-1) for kind, members in classes},
            **{f"count/{name}": count for name, count in zip(self.count_names, counts.unbind(-1), strict=True)},
        }

    def sums(self, ended: Tensor, traffic: Tensor | None = None) -> dict[str, float]:
        """A stat from the summed rows of ended episodes, and the summed `step_traffic`."""
        named = {name: float(total) for name, total in self.named(ended.cpu()).items()}
        return named if traffic is None else named | dict(zip(TRAFFIC, traffic.tolist(), strict=True))


class Unsettled:
    """Episodes that have ended, held back until all that began no later have ended too.

    The first to end are the short ones, which on most tasks are the successes. When an episode begins says nothing
    about its length, so all that began before some step are a fair sample.
    """

    def __init__(self, tally: EpisodeTally) -> None:
        self.tally = tally
        # Summed rows of `EpisodeTally.add`, by the steps since their episodes began.
        self.by_age = tally.running.new_zeros(1, 3 + tally.running.shape[1])

    def add(self, ended: Tensor) -> None:
        """From a rollout's `[time, envs, columns]` rows, which are 0 where no episode ended."""
        since_end = torch.arange(len(ended) - 1, -1, -1, device=ended.device)[:, None]
        self.by_age = torch.cat([ended.new_zeros(len(ended), ended.shape[2]), self.by_age])
        ages = (since_end + ended[..., 3].long()).clamp(max=len(self.by_age) - 1)
        self.by_age.index_add_(0, ages.flatten(), ended.flatten(0, 1))

    def oldest_running(self) -> int:
        elapsed = self.tally.elapsed()
        return int((elapsed * (elapsed <= LONGEST_WAIT)).max())

    def settle(self, oldest_running: int) -> dict[str, float]:
        """The sums of those that began before the oldest episode that is still running, in any worker."""
        self.by_age, settled = self.by_age[: oldest_running + 1], self.by_age[oldest_running + 1 :]
        return self.tally.sums(settled.sum(0))


def step_traffic(traffic: Traffic, observation: Observation) -> Tensor:
    """`[envs, len(TRAFFIC)]`"""
    active = torch.ones_like(observation.new_life) if observation.active is None else observation.active
    totals = traffic.bits.sum(1), traffic.used.sum((1, 2)), traffic.possible.sum((1, 2)), active.sum(1)
    return torch.stack([total.double().expand(len(active)) for total in totals], 1)


def results(sums: Mapping[str, float]) -> dict[str, Any]:
    """The means behind `EpisodeTally.sums`. A mean of nothing is None."""

    def mean(total: str, count: str = "episodes") -> float | None:
        return sums[total] / sums[count] if sums.get(count) else None

    def family(prefix: str) -> dict[str, float | None]:
        return {name.removeprefix(prefix): mean(name) for name in sums if name.startswith(prefix)}

    return {
        "episodes": int(sums.get("episodes", 0)),
        "episode_steps": mean("episode_steps"),
        "success_rate": mean("successes") if sums.get("judged_episodes") else None,  # some report only their wins
        "team_return": mean("team_return"),
        "agent_return": mean("agent_return"),
        "class_return": family("class_return/"),
        **family("count/"),
        "bits_per_agent_step": mean("bits_sent", "agent_steps"),
        "link_share": mean("links_used", "links_possible") or 0.0,
    }
