"""Trained teams over a range of one setting of the channel, with 95% intervals over episodes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from hetnet.evaluation.episodes import open_evaluation, play_episodes
from hetnet.evaluation.policy import Policy
from hetnet.experiments.statistics import Estimate, mean_estimate, share_estimate
from hetnet.settings.config import Config

MEANS = ("episode_steps", "agent_return", "team_return")


class Point(NamedTuple):
    run: str
    value: float | str
    estimates: dict[str, Estimate]

    def row(self, setting: str) -> dict[str, Any]:
        row: dict[str, Any] = {"run": self.run, setting: self.value}
        for name, (mean, low, high) in self.estimates.items():
            row |= {name: mean, f"{name}_low": low, f"{name}_high": high}
        return row


class Trial(NamedTuple):
    """How each point is played."""

    episodes: int
    seed: int
    greedy: bool
    env: str | None
    changes: dict[str, Any]


def measure(policies: dict[str, Policy], setting: str, values: dict[str, Any], trial: Trial) -> Iterator[Point]:
    """`values` are by their text. A bad one is refused at once, and the points are played as they are taken."""
    cases = [(run, text, trial.changes | {setting: value}) for run in policies for text, value in values.items()]
    for run, _, changes in cases:
        Config(**policies[run].config.saved()).naming(trial.env).replace(**changes)
    shown = {text: value if type(value) in (int, float) else text for text, value in values.items()}
    return (Point(run, shown[text], _estimates(policies[run], changes, trial)) for run, text, changes in cases)


def _estimates(policy: Policy, changes: dict[str, Any], trial: Trial) -> dict[str, Estimate]:
    """Every point has the same seed, and so the same starts."""
    with open_evaluation(policy, trial.episodes, trial.env, changes) as setup:
        summary, each, _ = play_episodes(setup, trial.episodes, trial.seed, trial.greedy)
    estimates = {name: mean_estimate(each[name].tolist()) for name in MEANS}
    if summary["success_rate"] is not None:
        estimates["success_rate"] = share_estimate(int(each["successes"].sum()), trial.episodes)
    return estimates
