"""Estimates over seeds. Each seed gives one number, however many episodes lie behind it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from hetnet.evaluation.intervals import wilson
from hetnet_envs.tasks import TASK_OPTIONS

CONFIDENCE = 0.95
IQM_SEEDS = 10  # with fewer, a bootstrap interval is too narrow
RESAMPLES = 10_000


class Estimate(NamedTuple):
    value: float
    low: float | None  # None with one seed
    high: float | None


def t_margin(values: ArrayLike) -> NDArray[np.float64]:
    """Half the width of Student's interval for the mean over axis 0: t_(n-1) s / sqrt(n). Needs two seeds."""
    values = np.asarray(values, dtype=float)
    quantile = stats.t.ppf((1 + CONFIDENCE) / 2, len(values) - 1)
    return np.asarray(quantile * values.std(axis=0, ddof=1) / np.sqrt(len(values)))


def mean_estimate(values: Sequence[float]) -> Estimate:
    mean = float(np.mean(values))
    if len(values) == 1:
        return Estimate(mean, None, None)
    return Estimate(mean, mean - float(t_margin(values)), mean + float(t_margin(values)))


def share_estimate(successes: int, count: int) -> Estimate:
    return Estimate(successes / count, *wilson(successes / count, count))


def interquartile_estimate(values: Sequence[float]) -> Estimate | None:
    """The mean of the middle half, with a percentile bootstrap interval (Agarwal et al., 2021)."""
    if len(values) < IQM_SEEDS:
        return None
    resampled = np.random.default_rng(0).choice(sorted(values), (RESAMPLES, len(values)))
    low, high = np.quantile(stats.trim_mean(resampled, 0.25, axis=1), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Estimate(float(stats.trim_mean(values, 0.25)), float(low), float(high))


def headline_metric(env_name: str, evaluations: Sequence[Mapping[str, Any]]) -> str:
    """The task's own, or else success where there is one, or else the return."""
    if env_name in TASK_OPTIONS and (declared := TASK_OPTIONS[env_name].headline):
        return declared
    return "agent_return" if any(result.get("success_rate") is None for result in evaluations) else "success_rate"
