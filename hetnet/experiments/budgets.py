"""What each row of a report was given, and where rows were given unlike amounts."""

import statistics
from typing import NamedTuple

from hetnet.experiments.collecting import Comparison, Group

SAME_STEPS = 1.05  # a run ends with a whole batch, so it may go a little past its total


class Budget(NamedTuple):
    tuning_trials: int
    tuning_steps: int  # that each of those was allowed
    steps: int
    seeds: int
    parameters: int | None  # of the actor; None for a run that did not record it
    rounds: int | None


def budget_of(group: Group) -> Budget:
    ends = [run.lines[-1] if run.lines else {} for run in group.runs]
    tuning, policy = group.runs[0].tuning or {}, ends[0].get("policy", {})
    steps = round(statistics.mean(line.get("env_steps", 0) for line in ends))
    trials, each = tuning.get("trials", 0), tuning.get("steps_each", 0)
    return Budget(trials, each, steps, len(ends), policy.get("parameters"), policy.get("rounds"))


def differences(comparison: Comparison) -> list[str]:
    """A sentence for each way in which the rows are not on equal terms."""
    budgets = {group.label: budget_of(group) for group in comparison.groups}
    tuned = {label: it for label, it in budgets.items() if it.tuning_trials}
    amounts = {
        "tuning trials": ({label: it.tuning_trials for label, it in budgets.items()}, 1.0),
        "steps of a tuning trial": ({label: it.tuning_steps for label, it in tuned.items()}, SAME_STEPS),
        "training steps": ({label: it.steps for label, it in budgets.items()}, SAME_STEPS),
        "seeds": ({label: it.seeds for label, it in budgets.items()}, 1.0),
    }
    return [
        f"The rows differ in {what}: {', '.join(f'{label} has {amount:,}' for label, amount in by_row.items())}."
        for what, (by_row, tolerance) in amounts.items()
        if by_row and max(by_row.values()) > tolerance * min(by_row.values())
    ]
