"""95% confidence intervals, over episodes or over seeds, and how they are printed."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # loads a submodule at its first use; scipy.stats takes a second, so only reports may touch it
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
CONFIDENCE = 0.95
RESAMPLES = 10_000
IQM_SEEDS = 10  # with fewer, a bootstrap interval is too narrow
MIN_EPISODES = 100  # with fewer, a rare outcome may not have come up yet
# Margins that count as tight: a share of the mean return, or of its standard deviation (for a mean near 0, and met
# at about 1,500 episodes whatever the returns are), and an absolute one for the success rate.
SHARE_OF_MEAN, SHARE_OF_DEVIATION, SUCCESS_MARGIN = 0.02, 0.05, 0.025


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # None with one sample
    high: float | None = None


def margin(sem: Any, count: int) -> Any:
    """Half the width of Student's interval, from the standard error of a mean of `count` samples."""
    return float(scipy.special.stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * sem


def sample_margin(samples: ArrayLike) -> Any:
    """`margin` for the mean over axis 0."""
    samples = np.asarray(samples, dtype=float)
    return margin(samples.std(axis=0, ddof=1) / math.sqrt(len(samples)), len(samples))


def _normal_quantile() -> float:
    return float(scipy.special.ndtri((1 + CONFIDENCE) / 2))


def wilson(share: float, count: int) -> tuple[float, float]:
    """Wilson's interval, which has a width at 0 and 1 too. Training prints it, so it cannot come from scipy.stats."""
    z = _normal_quantile()
    spread = z * math.sqrt(share * (1 - share) / count + (z / (2 * count)) ** 2)
    centre, scale = share + z**2 / (2 * count), 1 + z**2 / count
    return max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale)


def bootstrap(statistic: Callable[..., Array], samples: Sequence[ArrayLike], resamples: int = RESAMPLES) -> Array:
    """`[2, ...]`: the percentile interval of `statistic(list of [resamples, size])`, with each sample drawn apart."""
    options = {"n_resamples": resamples, "confidence_level": CONFIDENCE, "rng": np.random.default_rng(0)}
    result = scipy.stats.bootstrap(samples, lambda *drawn, axis: statistic(drawn).T, method="percentile", **options)
    return np.array(result.confidence_interval)


def interquartile_mean(samples: Sequence[ArrayLike]) -> Array:
    """The mean of the middle half of all the samples' values, which lie along the last axis."""
    return np.asarray(scipy.stats.trim_mean(np.concatenate(samples, -1), 0.25, axis=-1))


def mean_estimate(values: Sequence[float]) -> Estimate:
    """Over seeds. Each gives one value, however many episodes lie behind it."""
    return _around(float(np.mean(values)), float(sample_margin(values)) if len(values) > 1 else None)


def interquartile_estimate(values: Sequence[float]) -> Estimate | None:
    """Over seeds, as in Agarwal et al. (2021). None with too few."""
    if len(values) < IQM_SEEDS:
        return None
    return Estimate(float(interquartile_mean([values])), *bootstrap(interquartile_mean, [sorted(values)]).tolist())


def episode_estimate(metrics: Mapping[str, Any], name: str, episodes: int) -> Estimate:
    """Over the episodes of one evaluation, whose `metrics` hold the mean as `name` and its error as `name_sem`."""
    if name == "success_rate" and f"{name}_sem" not in metrics:
        return Estimate(metrics[name], *wilson(metrics[name], episodes))
    sem = metrics.get(f"{name}_sem")
    return _around(metrics[name], None if sem is None else margin(sem, episodes))


def info_estimate(metrics: Mapping[str, Any], name: str) -> Estimate | None:
    """Of a metric from the infos. It has an interval in an evaluation, and is None if no agent has reported it."""
    mean, sem = (metrics.get(family, {}).get(name) for family in ("info", "info_sem"))
    return None if mean is None else _around(mean, None if sem is None else margin(sem, metrics["episodes"]))


def _around(mean: float, half_width: float | None) -> Estimate:
    return Estimate(mean) if half_width is None else Estimate(mean, mean - half_width, mean + half_width)


def is_tight(summary: Mapping[str, Any]) -> bool:
    """Whether an evaluation knows each side's return and success rate well enough, and whether each bound holds."""
    if (episodes := summary["episodes"]) < MIN_EPISODES:
        return False
    for metrics in (summary, *summary.get("sides", {}).values()):
        sem, (low, high) = metrics["agent_return_sem"], wilson(metrics["success_rate"] or 0, episodes)
        allowed = max(SHARE_OF_MEAN * abs(metrics["agent_return"]), SHARE_OF_DEVIATION * sem * math.sqrt(episodes))
        if _normal_quantile() * sem > allowed or (high - low) / 2 > SUCCESS_MARGIN:
            return False
    verdicts = summary.get("constraints", {}).values()
    return not any(
        verdict["low"] is not None and verdict["low"] <= verdict["bound"] < verdict["high"] for verdict in verdicts
    )


def describe_bounds(estimate: Estimate, template: str = "{} to {}", form: str = ".4g") -> str:
    """Empty if the estimate has no interval."""
    return "" if estimate.low is None else template.format(format(estimate.low, form), format(estimate.high, form))


def describe_intervals(summary: Mapping[str, Any], side: str | None = None) -> str:
    """For an evaluation, or one side of it. Empty where there is no standard error: in training, or for one episode."""
    metrics = summary if side is None else summary["sides"][side]
    if metrics.get("agent_return_sem") is None:
        return ""
    shown = [("episode_steps", "steps", ".2f"), ("success_rate", "success", ".1%"), ("agent_return", "return", ".2f")]
    return "95% intervals: " + ", ".join(
        f"{word} {describe_bounds(episode_estimate(metrics, name, summary['episodes']), form=form)}"
        for name, word, form in shown
        if metrics.get(name) is not None
    )


def describe_infos(summary: Mapping[str, Any]) -> str:
    """The user's `info_metrics`, each with its interval if it has a standard error."""
    estimates = {name: info_estimate(summary, name) for name in summary.get("info", {})}
    shown = {name: found for name, found in estimates.items() if found and name not in summary.get("constraints", ())}
    return ", ".join(
        f"{name} {found.value:.4g}{describe_bounds(found, ' ({} to {})')}" for name, found in shown.items()
    )
