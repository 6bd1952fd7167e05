"""Optuna's part in a search. The trials' folders are the only record, so a study is made from them each time."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from hetnet.experiments.search_space import Search

RANDOM_TRIALS = 5  # before the sampler relies on its model
UNPRUNED_TRIALS = 3  # that must be done before any is stopped
KEPT_PERCENT = 70.0
MODEL_TRIES, RANDOM_TRIES = 5, 2000  # for a point that is new
STATES = {"done": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.PRUNED}
Outcome = Mapping[str, Any]


def suggestions(
    search: Search, outcomes: Iterable[Outcome], seed: int, fixed: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """Points by the tree-structured Parzen estimator (Bergstra et al., 2011), then random ones.

    In a point, a choice is its index.
    """
    startup = max(RANDOM_TRIALS, search.trials // 4)
    study = _study(search, outcomes, optuna.samplers.TPESampler(n_startup_trials=startup, seed=seed))
    if fixed:
        study.enqueue_trial(dict(fixed))
    for attempt in range(MODEL_TRIES + RANDOM_TRIES):
        if attempt == MODEL_TRIES:
            study = _study(search, [], optuna.samplers.RandomSampler(seed))
        yield study.ask(_distributions(search)).params


def is_hopeless(search: Search, outcomes: Iterable[Outcome], curve: Mapping[int, float]) -> bool:
    """Whether its best score so far is below what most of the finished trials had by then."""
    pruner = optuna.pruners.PercentilePruner(KEPT_PERCENT, UNPRUNED_TRIALS, n_min_trials=UNPRUNED_TRIALS)
    running = create_trial(state=TrialState.RUNNING, intermediate_values=dict(curve))
    return pruner.prune(_study(search, outcomes, None), running)


def _study(search: Search, outcomes: Iterable[Outcome], sampler: optuna.samplers.BaseSampler | None) -> optuna.Study:
    """A failed trial enters as one that was stopped with no score, so that the sampler keeps away from it."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    optuna.logging.set_verbosity(verbosity)
    study.add_trials(
        create_trial(
            state=STATES[outcome["status"]],
            value=outcome.get("score"),
            params=outcome["point"],
            distributions=_distributions(search),
            intermediate_values=dict(outcome.get("curve", ())),
        )
        for outcome in outcomes
        if outcome["status"] in STATES
    )
    return study


def _distributions(search: Search) -> dict[str, BaseDistribution]:
    distributions: dict[str, BaseDistribution] = {}
    for name, dimension in search.space.items():
        if isinstance(dimension, list):
            distributions[name] = CategoricalDistribution(range(len(dimension)))
        elif dimension.whole:
            distributions[name] = IntDistribution(int(dimension.low), int(dimension.high), dimension.log)
        else:
            distributions[name] = FloatDistribution(dimension.low, dimension.high, dimension.log)
    return distributions
