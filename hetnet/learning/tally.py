"""Counting episodes and messages. Everything is a sum, so that workers and batches combine by adding."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from hetnet_envs.interface import Observation, TeamEnv, Transition

TRAFFIC = ("bits_sent", "links_used", "links_possible", "agent_steps")


class EpisodeTally:
    """The running totals of each copy's episode: its steps, each agent's return, and the task's counts."""

    def __init__(self, env: TeamEnv, device: torch.device) -> None:
        self.team, self.count_names = env.team, env.count_names
        width = 1 + len(self.team.agents) + len(self.count_names)
        self.running = torch.zeros(env.num_envs, width, dtype=torch.float64, device=device)

    def add(self, transition: Transition) -> Tensor:
        """Count one step. Returns each copy's row, `[envs, columns]`, as if its episode ended here."""
        reward, success = transition.reward, transition.success
        if transition.arrival_reward is not None:
            reward = reward + transition.arrival_reward
        ones = torch.ones_like(reward[:, :1])
        totals = self.running + torch.cat(
            [ones, reward, *([] if transition.counts is None else [transition.counts])], 1
        )
        self.running = totals.masked_fill(transition.done[:, None], 0)
        verdict = [ones * 0, ones * 0] if success is None else [ones, success[:, None]]
        return torch.cat([ones, *verdict, totals], 1)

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
            **{f"class_return/{kind.name}": own.mean(-1) for kind, own in classes},
            **{f"count/{name}": own for name, own in zip(self.count_names, counts.unbind(-1), strict=True)},
        }

    def sums(self, ended: Tensor, traffic: Tensor) -> dict[str, float]:
        """A stat from the summed rows of ended episodes, and the summed `step_traffic`."""
        named = {name: float(total) for name, total in self.named(ended.cpu()).items()}
        return named | dict(zip(TRAFFIC, traffic.tolist(), strict=True))


def step_traffic(channel_traffic: Tensor, observation: Observation) -> Tensor:
    """`[envs, len(TRAFFIC)]`"""
    active = torch.ones_like(observation.new_life) if observation.active is None else observation.active
    return torch.cat([channel_traffic, active.sum(1, keepdim=True)], 1).double()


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
