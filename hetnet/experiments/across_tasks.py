"""Methods compared over several tasks, as in Agarwal et al. (2021). Seeds are resampled within each task."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hetnet.evaluation.intervals import Array, Estimate, bootstrap
from hetnet.experiments.collecting import Comparison

Scores = Sequence[Array]  # for each task, `[..., seeds]`


class Overall(NamedTuple):
    tasks: int
    scores: dict[str, list[Array]]  # by method, for those that were run on every task
    left_out: list[str]  # the other methods


def overall(comparisons: Sequence[Comparison], metrics: Sequence[str], minimized: Sequence[bool]) -> Overall | None:
    """Scales each task's metric from 0 for its worst run to 1 for its best. None without two tasks and two methods."""
    by_task = [
        {group.label: values for group in comparison.groups if (values := group.values(metric))}
        for comparison, metric in zip(comparisons, metrics, strict=True)
    ]
    labels = list(dict.fromkeys(label for task in by_task for label in task))
    scores: dict[str, list[Array]] = {label: [] for label in labels if all(label in task for task in by_task)}
    if len(by_task) < 2 or len(scores) < 2:
        return None
    for task, lower_is_better in zip(by_task, minimized, strict=True):
        signed = {label: np.array(task[label], float) * (-1 if lower_is_better else 1) for label in scores}
        everyone = np.concatenate(list(signed.values()))
        for label, values in signed.items():
            scores[label].append((values - everyone.min()) / np.ptp(everyone) if np.ptp(everyone) else values * 0 + 1)
    return Overall(len(comparisons), scores, [label for label in labels if label not in scores])


def profile(scores: Scores, thresholds: Array) -> Array:
    """`[..., thresholds]`: the share of a task's runs that score above each, averaged over the tasks."""
    return np.asarray(np.mean([(task[..., None] > thresholds).mean(-2) for task in scores], 0))


def chance_of_beating(both: Scores) -> Array:
    """That a run of one method beats one of another on a random task. `both` joins their scores. Ties count half."""
    pairs = zip(both[: len(both) // 2], both[len(both) // 2 :], strict=True)
    gaps = [first[..., :, None] - second[..., None, :] for first, second in pairs]
    return np.asarray(np.mean([(1 + np.sign(gap).mean((-1, -2))) / 2 for gap in gaps], 0))


def has_seeds(scores: Scores) -> bool:
    """With one seed for a task, resampling would show no uncertainty where there is most."""
    return all(len(task) > 1 for task in scores)


def estimate(statistic: Callable[[Scores], Array], scores: Scores) -> Estimate:
    return Estimate(float(statistic(scores)), *(bootstrap(statistic, scores).tolist() if has_seeds(scores) else ()))
