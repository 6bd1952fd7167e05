"""The scores that count as 0 and as 1 on a task, so that tasks can be compared."""

from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

from hetnet.experiments.collecting import Comparison
from hetnet.storage.metrics import flat_metrics
from hetnet.system.errors import BadInputError

RANDOM_EPISODES = 100


class Scale(NamedTuple):
    zero: float
    one: float
    source: str  # where the two come from


def scale_of(comparison: Comparison, metric: str, lower_is_better: bool, stated: list[float]) -> Scale | None:
    """`stated` has both bounds, only the best, or neither. None if random play's score is needed and cannot be had."""
    if len(stated) == 2:
        return Scale(stated[0], stated[1], "as given")
    means = [fmean(values) for group in comparison.groups if (values := group.values(metric))]
    if not means or (random := _random_play(comparison, metric)) is None:
        return None
    best = stated[0] if stated else min(means) if lower_is_better else max(means)
    is_better = best < random if lower_is_better else best > random
    return (
        Scale(random, best, f"random play to {'the given best' if stated else 'the best row'}") if is_better else None
    )


def _random_play(comparison: Comparison, metric: str) -> float | None:
    """As the runs have logged it. Otherwise it is played now, unless that would import the user's code."""
    runs = [run for group in comparison.groups for run in group.runs]
    logged = [run.lines[-1].get("random_play", {}).get(metric) for run in runs if run.lines and not run.options]
    if known := [score for score in logged if score is not None]:
        return fmean(known)

    # Only now, since they load torch.
    from hetnet.evaluation.episodes import evaluate_policy
    from hetnet_envs.registry import names_code

    config = runs[0].config
    if names_code(config.env_name) or config.opponents:
        return None
    task = config.model_dump(include={"env_args", "sides", "curriculum", "eval_max_steps"})
    with suppress(BadInputError):  # its package may not be installed here
        result = evaluate_policy("random", RANDOM_EPISODES, config.env_name, **task, info_metrics=config.reductions)
        score: float | None = flat_metrics(result).get(metric)
        return score
    return None
