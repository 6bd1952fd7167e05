"""Methods compared over several tasks, as in Agarwal et al. (2021). Seeds are resampled within each task."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hetnet.evaluation.intervals import Array, Estimate, bootstrap
from hetnet.experiments.collecting import Comparison
from hetnet.experiments.scales import Scale
from hetnet.system.errors import warn

Scores = Sequence[Array]  # for each task, `[..., seeds]`


class Overall(NamedTuple):
    scales: dict[str, Scale]  # by task
    scores: dict[str, list[Array]]  # by method, for those that were run on every task
    left_out: list[str]  # the other methods

    @property
    def tasks(self) -> int:
        return len(self.scales)


def overall(
    comparisons: Sequence[Comparison], metrics: Sequence[str], scales: Sequence[Scale | None]
) -> Overall | None:
    """None without two methods, and two tasks that have a scale."""
    by_task, known = [], {}
    for comparison, metric, scale in zip(comparisons, metrics, scales, strict=True):
        if scale is None:
            warn(
                f"{comparison.task} is not compared across tasks, since no row is known to beat random play; give its "
                "--bounds"
            )
            continue
        known[comparison.task], span = scale, scale.one - scale.zero
        found = {group.label: group.values(metric) for group in comparison.groups}
        by_task.append(
            {label: (np.array(values, float) - scale.zero) / span for label, values in found.items() if values}
        )
    labels = list(dict.fromkeys(label for task in by_task for label in task))
    scores = {label: [task[label] for task in by_task] for label in labels if all(label in task for task in by_task)}
    if len(by_task) < 2 or len(scores) < 2:
        return None
    return Overall(known, scores, [label for label in labels if label not in scores])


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
