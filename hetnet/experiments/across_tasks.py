"""Methods compared over several tasks, as in Agarwal et al. (2021). Resampling draws seeds anew within each task."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from hetnet.experiments.collecting import Comparison
from hetnet.experiments.statistics import CONFIDENCE, RESAMPLES, Estimate

Array = NDArray[np.float64]
Scores = Sequence[Array]  # for each task, `[..., seeds]`


class Overall(NamedTuple):
    tasks: list[str]
    scores: dict[str, Scores]  # of the methods that have all the tasks
    left_out: list[str]


def overall(
    comparisons: Sequence[Comparison], metrics: Sequence[str], lower_is_better: Sequence[bool]
) -> Overall | None:
    """Each task's scores run from 0 for its worst run to 1 for its best. Methods are matched by their labels."""
    by_task = [
        {group.label: values for group in comparison.groups if (values := group.values(metric))}
        for comparison, metric in zip(comparisons, metrics, strict=True)
    ]
    labels = list(dict.fromkeys(label for task in by_task for label in task))
    scores: dict[str, list[Array]] = {label: [] for label in labels if all(label in task for task in by_task)}
    if len(by_task) < 2 or len(scores) < 2:
        return None
    for task, lower in zip(by_task, lower_is_better, strict=True):
        signed = {label: np.array(task[label], float) * (-1 if lower else 1) for label in scores}
        everyone = np.concatenate(list(signed.values()))
        for label, values in signed.items():
            scores[label].append((values - everyone.min()) / np.ptp(everyone) if np.ptp(everyone) else values * 0 + 1)
    return Overall([it.task for it in comparisons], dict(scores), [label for label in labels if label not in scores])


def interquartile_mean(scores: Scores) -> Array:
    """The mean of the middle half of all runs."""
    return np.asarray(stats.trim_mean(np.concatenate(scores, -1), 0.25, axis=-1))


def profile(scores: Scores, thresholds: Array) -> Array:
    """`[..., thresholds]`: the share of a task's runs that score above each, averaged over the tasks."""
    return np.asarray(np.mean([(task[..., None] > thresholds).mean(-2) for task in scores], 0))


def chance_of_beating(scores: Scores, others: Scores) -> Array:
    """That a run of the first beats one of the second on a random task. A tie counts half."""
    gaps = [mine[..., :, None] - theirs[..., None, :] for mine, theirs in zip(scores, others, strict=True)]
    return np.asarray(np.mean([(1 + np.sign(gap).mean((-1, -2))) / 2 for gap in gaps], 0))


def interval(statistic: Callable[..., Array], *methods: Scores, resamples: int = RESAMPLES) -> Array:
    """`[2, ...]`: the percentile interval of the stratified bootstrap."""
    generator = np.random.default_rng(0)
    drawn = [[generator.choice(task, (resamples, len(task))) for task in scores] for scores in methods]
    return np.quantile(statistic(*drawn), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)


def has_seeds(*methods: Scores) -> bool:
    """With one seed for a task, resampling would show no doubt where there is most."""
    return all(len(task) > 1 for scores in methods for task in scores)


def estimate(statistic: Callable[..., Array], *methods: Scores) -> Estimate:
    low, high = interval(statistic, *methods).tolist() if has_seeds(*methods) else (None, None)
    return Estimate(float(statistic(*methods)), low, high)
