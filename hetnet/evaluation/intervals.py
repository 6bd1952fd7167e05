"""95% intervals over episodes, and when one is tight enough to stop playing."""

import math
from collections.abc import Mapping
from typing import Any

Z = 1.959963984540054  # the normal distribution's 97.5% point
LEAST_EPISODES = 100  # with fewer, a rare outcome may not have come up yet
# Half-widths. The second serves a mean near 0, and holds at about 1,500 episodes whatever the returns are.
OF_MEAN, OF_DEVIATION, OF_SUCCESS = 0.02, 0.05, 0.025


def margin(sem: float, episodes: int) -> float:
    """Half the width of Student's interval."""
    from scipy.special import stdtrit  # late, since SciPy is slow to load

    return float(stdtrit(episodes - 1, 0.975)) * sem


def wilson(share: float, count: int) -> tuple[float, float]:
    """Wilson's interval, which has a width at 0 and 1 too."""
    spread = Z * math.sqrt(share * (1 - share) / count + (Z / (2 * count)) ** 2)
    centre, scale = share + Z**2 / (2 * count), 1 + Z**2 / count
    return max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale)


def is_tight(summary: Mapping[str, Any]) -> bool:
    """For the return and the success rate, of the team and of each side."""
    if (episodes := summary["episodes"]) < LEAST_EPISODES:
        return False
    for figures in (summary, *summary.get("sides", {}).values()):
        sem, (low, high) = figures["agent_return_sem"], wilson(figures["success_rate"] or 0, episodes)
        allowed = max(OF_MEAN * abs(figures["agent_return"]), OF_DEVIATION * sem * math.sqrt(episodes))
        if Z * sem > allowed or (high - low) / 2 > OF_SUCCESS:
            return False
    return True


def describe_intervals(figures: Mapping[str, Any], episodes: int) -> str:
    """Of an evaluation's figures, or of a side's. It needs two episodes."""
    parts = []
    for name, word in {"episode_steps": "steps", "success_rate": "success", "agent_return": "return"}.items():
        if (mean := figures.get(name)) is None:
            continue
        if name == "success_rate":
            parts.append("{} {:.1%} to {:.1%}".format(word, *wilson(mean, episodes)))
        elif (sem := figures.get(f"{name}_sem")) is not None:
            parts.append(f"{word} {mean - margin(sem, episodes):.2f} to {mean + margin(sem, episodes):.2f}")
    return ", ".join(parts)


def describe_infos(figures: Mapping[str, Any], episodes: int) -> str:
    """The user's own figures, each with its interval if it has a standard error."""
    parts = []
    for name, mean in figures.get("info", {}).items():
        if mean is not None:
            sem = figures.get("info_sem", {}).get(name)
            half = None if sem is None else margin(sem, episodes)
            parts.append(f"{name} {mean:.4g}" + ("" if half is None else f" ({mean - half:.4g} to {mean + half:.4g})"))
    return ", ".join(parts)
