"""A report's table, in Markdown, LaTeX and CSV."""

import re
import statistics
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from hetnet.evaluation import intervals
from hetnet.evaluation.intervals import (
    Estimate,
    describe_bounds,
    episode_estimate,
    interquartile_estimate,
    mean_estimate,
)
from hetnet.experiments.across_tasks import Overall, chance_of_beating, estimate
from hetnet.experiments.collecting import Comparison, Group, LeftOut
from hetnet.experiments.markup import PACKAGES, as_latex, as_markdown, as_text, latex_table
from hetnet.experiments.spreadsheets import write_csv

TITLES = {
    "episode_steps": "Steps per episode",
    "success_rate": "Success rate",
    "agent_return": "Return per agent",
    "team_return": "Team return",
    "cars_delivered": "Cars delivered",
    "rescues": "Rescues per medic",
    "bits_per_agent_step": "Bits per agent and step",
}
OVER_BASELINE = "over_baseline/agent_return"
SAME_STEPS = 1.05  # a run ends with a whole batch, so it may go a little past its total


class Table(NamedTuple):
    title: str
    cells: list[list[str]]  # the first row is the header
    notes: list[str]


class Budget(NamedTuple):
    """What one row of a report was given."""

    tuning_trials: int
    tuning_steps: int  # for each of those
    steps: int
    parameters: int | None  # of the actor; None for a run that did not record it
    rounds: int | None


def title_of(metric: str) -> str:
    """`fuel` for `info/fuel`, and `red: Success rate` for `sides/red/success_rate`."""
    if found := re.fullmatch(r"sides/(.*?)/(info/.*|\w+)", metric):
        return f"{found[1]}: {title_of(found[2])}"
    return TITLES.get(metric) or re.sub(r"^(info|figures|losses)/", "", metric)


def metrics_of(comparison: Comparison) -> list[str]:
    """The metrics that some run has a value for."""
    names = dict.fromkeys(name for group in comparison.groups for run in group.runs for name in run.metrics)
    own = [name for name in names if re.fullmatch(r"(sides/.*/)?info/.*|sides/.*/(agent_return|success_rate)", name)]
    return [name for name in (*TITLES, *own) if any(group.values(name) for group in comparison.groups)]


def _digits(mean: float) -> str:
    return ".0f" if abs(mean) >= 1000 else ".3f" if abs(mean) <= 1 else ".2f"


def describe_mean(values: list[float]) -> str:
    if not values:
        return "-"
    mean, _, high = mean_estimate(values)
    return f"{mean:{_digits(mean)}}" + ("" if high is None else f" ± {high - mean:{_digits(mean)}}")


def _cell(values: list[float]) -> str:
    if not (robust := interquartile_estimate(values)):
        return describe_mean(values)
    digits = _digits(statistics.fmean(values))
    return f"{describe_mean(values)}; IQM {robust.value:{digits}} {describe_bounds(robust, '[{}, {}]', digits)}"


def _over_baseline(group: Group) -> str:
    values, metrics = group.values(OVER_BASELINE), group.runs[0].metrics
    if len(group.runs) > 1 or not values:
        return _cell(values)
    mean, _, high = episode_estimate(metrics, OVER_BASELINE, metrics["episodes"])
    return f"{mean:.3g}" + ("" if high is None else f" ± {high - mean:.2g}")


def _within_bounds(group: Group) -> str:
    held = [all(run.metrics.get(f"constraints/{name}/holds") for name in run.config.constraints) for run in group.runs]
    return f"{sum(held)} of {len(held)}" if group.runs[0].config.constraints else "-"


def _seeds(group: Group) -> str:
    count = "1 (no interval)" if len(group.runs) == 1 else str(len(group.runs))
    return count if all(run.evaluated for run in group.runs) else f"{count} (from training episodes)"


def _budget(group: Group) -> Budget:
    last_lines = [run.lines[-1] if run.lines else {} for run in group.runs]
    tuning, policy = group.runs[0].tuning or {}, last_lines[0].get("policy", {})
    steps = round(statistics.mean(line.get("env_steps", 0) for line in last_lines))
    trials, steps_each = tuning.get("trials", 0), tuning.get("steps_each", 0)
    return Budget(trials, steps_each, steps, policy.get("parameters"), policy.get("rounds"))


def _budget_cells(group: Group) -> list[str]:
    budget = _budget(group)
    tuning = f"{budget.tuning_trials} of {budget.tuning_steps:,} steps" if budget.tuning_trials else "0"
    counts = budget.steps, budget.parameters, budget.rounds, min(group.values("episodes"), default=None)
    return [tuning, *("-" if count is None else f"{count:,}" for count in counts)]


def _unequal_budgets(groups: Sequence[Group]) -> Iterator[str]:
    """A sentence for each way in which the rows are not on equal terms."""
    budgets = {group.label: _budget(group) for group in groups}
    tuned = {label: budget for label, budget in budgets.items() if budget.tuning_trials}
    for what, amounts, tolerance in [
        ("tuning trials", {label: budget.tuning_trials for label, budget in budgets.items()}, 1),
        ("steps of a tuning trial", {label: budget.tuning_steps for label, budget in tuned.items()}, SAME_STEPS),
        ("training steps", {label: budget.steps for label, budget in budgets.items()}, SAME_STEPS),
        ("seeds", {group.label: len(group.runs) for group in groups}, 1),
    ]:
        if amounts and max(amounts.values()) > tolerance * min(amounts.values()):
            listing = ", ".join(f"{as_text(label)} has {amount:,}" for label, amount in amounts.items())
            yield f"The rows differ in {what}: {listing}."


def _task_table(comparison: Comparison) -> Table:
    metrics = [name for name in metrics_of(comparison) if name != "team_return"]
    baselines = comparison.baselines()
    bounded = any(run.config.constraints for g in comparison.groups for run in g.runs)
    verdicts = {"Return over baseline": _over_baseline} if baselines else {}
    verdicts |= {"Seeds within bounds": _within_bounds} if bounded else {}
    budget = ["Tuning trials", "Training steps", "Parameters", "Rounds", "Episodes"]
    head, rows = ["Method", "Seeds", *map(title_of, metrics), *verdicts, *budget], []
    for index, group in enumerate([*comparison.groups, *baselines]):
        cells = [*(_cell(group.values(name)) for name in metrics), *(cell(group) for cell in verdicts.values())]
        spent = _budget_cells(group) if index < len(comparison.groups) else [*"----", _budget_cells(group)[-1]]
        rows.append([group.label, _seeds(group), *cells, *spent])
    note = "Mean ± 95% interval over seeds (Student's t). One seed gives no interval."
    note += " Episodes are the fewest behind a seed's metrics."
    if baselines:
        note += " The return over the baseline is paired by episode, and with one seed its interval is over episodes."
    if bounded:
        note += " A seed is within bounds if the 95% interval of each of its constraints is."
    if any(len(group.runs) >= intervals.IQM_SEEDS for group in comparison.groups):
        note += " IQM is the interquartile mean, with a 95% bootstrap interval."
    return Table(comparison.task, [head, *rows], [note, *_unequal_budgets(comparison.groups)])


def _overall_estimates(overall: Overall) -> Iterator[tuple[str, str, Estimate | None]]:
    """For each method: its IQM, then its chance against each."""
    for label, scores in overall.scores.items():
        yield label, "IQM", estimate(intervals.interquartile_mean, scores)
        for other, others in overall.scores.items():
            yield (
                label,
                f"Beats {as_text(other)}",
                None if other == label else estimate(chance_of_beating, scores + others),
            )


def _overall_table(overall: Overall) -> Table:
    rows: dict[str, dict[str, str]] = {label: {"Method": label} for label in overall.scores}
    for label, column, result in _overall_estimates(overall):
        rows[label][column] = f"{result.value:.2f}{describe_bounds(result, ' [{}, {}]', '.2f')}" if result else "-"
    note = (
        "IQM is the interquartile mean of the scaled scores, and the "
        "other columns give the chance that a run beats one of that method. Brackets hold 95% stratified bootstrap "
        "intervals, which need two seeds and are too narrow with few."
    )
    spans = [f"{task} from {zero:.4g} to {one:.4g} ({source})" for task, (zero, one, source) in overall.scales.items()]
    missing = [f"Left out, since they lack a task: {', '.join(overall.left_out)}."] if overall.left_out else []
    cells = [list(next(iter(rows.values()))), *(list(row.values()) for row in rows.values())]
    return Table(
        f"Across {overall.tasks} tasks", cells, [note, f"Scores are scaled to 0 and 1: {'; '.join(spans)}.", *missing]
    )


def _markdown(tables: Sequence[Table], left_out: LeftOut) -> str:
    blocks = []
    for title, cells, notes in tables:
        rows = [list(map(as_markdown, row)) for row in cells]
        # Unpadded, since the table is also printed, and padding would make more of its rows wrap.
        body = tabulate(rows, "firstrow", "github", stralign=None, disable_numparse=True)
        blocks += [f"### {as_markdown(title)}", body, *map(as_markdown, notes)]
    if left_out:
        items = [f"- {as_markdown(f'{folder} {reason}')}" for folder, reason in left_out.items()]
        blocks += ["### Left out", "\n".join(items)]
    return "\n\n".join(blocks) + "\n"


def _latex(tables: Sequence[Table]) -> str:
    blocks = [PACKAGES]
    for title, cells, notes in tables:
        caption = " ".join(map(as_latex, [f"{title}.", *notes]))
        blocks.append(latex_table([list(map(as_latex, row)) for row in cells], caption))
    return "\n".join(blocks)


def _csv_rows(comparisons: Sequence[Comparison]) -> Iterator[dict[str, Any]]:
    names = ("mean", "low", "high", "iqm", "iqm_low", "iqm_high")
    for comparison in comparisons:
        budgets = {group.label: _budget(group)._asdict() for group in comparison.groups}
        for group, metric in product(
            [*comparison.groups, *comparison.baselines()], [*metrics_of(comparison), OVER_BASELINE]
        ):
            if values := group.values(metric):
                numbers = *mean_estimate(values), *(interquartile_estimate(values) or (None, None, None))
                row = {"task": comparison.task, "method": group.label, "metric": metric, "seeds": len(values)}
                yield (
                    row
                    | dict(zip(names, numbers, strict=True))
                    | budgets.get(group.label, dict.fromkeys(Budget._fields))
                )


def write_tables(comparisons: Sequence[Comparison], overall: Overall | None, left_out: LeftOut, out: Path) -> str:
    """Returns the Markdown."""
    tables = [*map(_task_table, comparisons), *([_overall_table(overall)] if overall else [])]
    (out / "table.md").write_text(text := _markdown(tables, left_out), encoding="utf-8")
    (out / "table.tex").write_text(_latex(tables), encoding="utf-8")
    write_csv(out / "table.csv", list(_csv_rows(comparisons)))
    if overall:
        results = _overall_estimates(overall)
        rows = [{"method": label, "figure": name, **result._asdict()} for label, name, result in results if result]
        write_csv(out / "across_tasks.csv", rows)
    return text
