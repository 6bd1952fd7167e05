"""What has gone wrong with a run, judged from its metrics. Each finding is one line: the evidence, and what to try."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from hetnet.evaluation.intervals import wilson
from hetnet.evaluation.verdicts import Standing
from hetnet.storage.folder import Line

PARTS = 5  # the curve is cut into this many, and their means are compared
FALL, RISE = 0.3, 0.1  # shares of all that the run has gained: what it may lose, and may add in its last part
ZERO_SUM = 0.01  # of the rewards' size: a smaller sum over the team counts as 0


class Curve(NamedTuple):
    """A metric over the run's epochs, in `PARTS` parts."""

    name: str
    means: list[float]
    error: float  # the standard error of each
    random: float | None
    random_error: float


def diagnose(lines: Sequence[Line], finished: bool, is_comparable: bool) -> str | None:
    """`is_comparable` is false if the task or the opponents changed during the run, and with them the returns."""
    if len(lines) < PARTS:
        return None
    if all(line.get("reward_size") == 0 for line in lines):
        return (
            f"no agent has had any reward in {lines[-1]['env_steps']:,} steps. Check that the environment gives one; "
            "if it is just rare, start from easier episodes with --curriculum, or train for longer"
        )
    if not is_comparable or (curve := _curve(lines, "agent_return") or _curve(lines, "reward_per_step")) is None:
        return None
    name, (first, *_, before, last), best = curve.name, curve.means, max(curve.means)
    noise = 2 * math.sqrt(2) * curve.error  # two standard errors of a difference
    gain = best - (first if curve.random is None else min(first, curve.random))
    if gain > 2 * noise and best - last > max(FALL * gain, 2 * noise) and best > first:
        return (
            f"the {name} has fallen to {last:.4g}, from {best:.4g} earlier in the run. Evaluate with --best for the "
            "policy of that time, and try a lower --lrate or more --num_envs"
        )
    # Random play's score may rest on a few episodes, so a clear rise within the run counts as evidence too.
    margin = 0 if last - first > 2 * noise else 3 * math.hypot(curve.error, curve.random_error)
    if curve.random is not None and last <= curve.random + margin and not _succeeds_more_than_random(lines):
        spread = f" (+/- {2 * curve.random_error:.2g})" if curve.random_error else ""
        return (
            f"the {name} of {last:.4g} is no better than random play's {curve.random:.4g}{spread}. Check that the "
            "observations hold what the agents need and that actions change the reward; then try --gamma 0.9, or "
            "more --total_steps"
        )
    if finished and last - before > max(RISE * gain, noise):
        return (
            f"the {name} is still rising, from {before:.4g} to {last:.4g} over the last two fifths of the run. "
            "Train again with more --total_steps"
        )
    return None


def _succeeds_more_than_random(lines: Sequence[Line]) -> bool:
    """Such a team has learned, whatever its return: a reward for each step's work may pay as much for never ending."""
    random, curve = lines[-1].get("random_play", {}), _curve(lines, "success_rate")
    if curve is None or not (episodes := random.get("judged_episodes")):
        return False
    _, most_by_chance = wilson(random["successes"] / episodes, episodes)
    return curve.means[-1] - 2 * curve.error > most_by_chance


def _curve(lines: Sequence[Line], key: str) -> Curve | None:
    values = [line[key] for line in lines if line.get(key) is not None]
    if len(values) < PARTS:
        return None
    means = [fmean(values[part * len(values) // PARTS : (part + 1) * len(values) // PARTS]) for part in range(PARTS)]
    # Neighbouring epochs differ mostly by noise. For a normal one, their median distance is 0.95 deviations.
    deviation = median(abs(later - earlier) for earlier, later in pairwise(values[len(values) // 2 :])) / 0.95
    random = lines[-1].get("random_play", {})
    name, error = "return" if key == "agent_return" else "reward per step", deviation / math.sqrt(len(values) / PARTS)
    return Curve(name, means, error, random.get(key), random.get(f"{key}_sem", 0.0))


def diagnose_zero_sum(reward_size: float | None, mean_reward_size: float | None) -> str | None:
    """For a team with no sides, from the mean size of an agent's reward and that of the team's mean reward."""
    if not reward_size or mean_reward_size is None or mean_reward_size > ZERO_SUM * reward_size:
        return None
    return (
        "the agents' rewards sum to zero at every step, so they compete, yet they train and talk as one team. "
        "Name the teams, as in --sides red='red_*' blue='blue_*'"
    )


def diagnose_bounds(last: Standing, best: Standing) -> str | None:
    """From how the last policy and the best checkpoint stand with the constraints."""
    if last == Standing.HOLDS or last == best == Standing.UNCLEAR:
        return None
    if best > Standing.BROKEN:
        keeps = "keeps them" if best == Standing.HOLDS else "may keep them"
        return (
            f"the last policy is not shown to keep its constraints, but the best checkpoint {keeps}. Use it with --best"
        )
    return (
        "no checkpoint keeps the constraints, and the best is only the nearest. Check that some policy can keep them; "
        "then train for more --total_steps, or enforce them with an --action_filter"
    )
