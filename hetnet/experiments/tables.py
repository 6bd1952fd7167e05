"""A report's table, in Markdown, LaTeX and CSV."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hetnet.experiments.across_tasks import Overall, chance_of_beating, estimate, interquartile_mean
from hetnet.experiments.budgets import budget_of, differences
from hetnet.experiments.collecting import Comparison, Group, LeftOut
from hetnet.experiments.spreadsheets import write_csv
from hetnet.experiments.statistics import IQM_SEEDS, Estimate, interquartile_estimate, mean_estimate

TITLES = {
    "episode_steps": "Steps per episode",
    "success_rate": "Success rate",
    "agent_return": "Return per agent",
    "team_return": "Team return",
    "cars_delivered": "Cars delivered",
    "rescues": "Rescues per medic",
    "bits_per_agent_step": "Bits per agent and step",
}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {sign: f"${sign}$" for sign in "<>|"} | {sign: f"\\{sign}" for sign in "&%$#_{}"} | {"[": "{[}", "]": "{]}"}


def title_of(metric: str) -> str:
    """`fuel` for `info/fuel`, and `red: Success rate` for `sides/red/success_rate`."""
    if found := re.fullmatch(r"sides/(.*?)/(info/.*|\w+)", metric):
        return f"{found[1]}: {title_of(found[2])}"
    return TITLES.get(metric) or metric.removeprefix("info/")


def metrics_of(comparison: Comparison) -> list[str]:
    """Those that some run has a value for."""
    names = dict.fromkeys(name for group in comparison.groups for run in group.runs for name in run.figures)
    own = [name for name in names if re.fullmatch(r"(sides/.*/)?info/.*|sides/.*/(agent_return|success_rate)", name)]
    return [name for name in (*TITLES, *own) if any(group.values(name) for group in comparison.groups)]


def _cell(values: list[float]) -> str:
    if not values:
        return "-"
    mean, robust = mean_estimate(values), interquartile_estimate(values)
    digits = ".0f" if abs(mean.value) >= 1000 else ".3f" if abs(mean.value) <= 1 else ".2f"
    text = f"{mean.value:{digits}}" + ("" if mean.high is None else f" ± {mean.high - mean.value:{digits}}")
    if robust:
        text += f"; IQM {robust.value:{digits}} [{robust.low:{digits}}, {robust.high:{digits}}]"
    return text


def _seeds(group: Group) -> str:
    count = "1 (no interval)" if len(group.runs) == 1 else str(len(group.runs))
    return count if all(run.evaluated for run in group.runs) else f"{count} (from training episodes)"


class Table(NamedTuple):
    title: str
    cells: list[list[str]]  # the first row is the head
    notes: list[str]


def _budget_cells(group: Group) -> list[str]:
    budget = budget_of(group)
    tuning = f"{budget.tuning_trials} of {budget.tuning_steps:,} steps" if budget.tuning_trials else "0"
    episodes = min(group.values("episodes"), default=None)
    counts = budget.steps, budget.parameters, budget.rounds, episodes
    return [tuning, *("-" if it is None else f"{it:,}" for it in counts)]


def _task_table(comparison: Comparison) -> Table:
    metrics = [name for name in metrics_of(comparison) if name != "team_return"]
    head = ["Method", "Seeds", *map(title_of, metrics), "Tuning trials", "Training steps", "Parameters", "Rounds"]
    head.append("Episodes")
    rows = [
        [group.label, _seeds(group), *(_cell(group.values(name)) for name in metrics), *_budget_cells(group)]
        for group in comparison.groups
    ]
    note = "Mean ± 95% interval over seeds (Student's t). One seed gives no interval."
    note += " Episodes are the fewest behind a seed's figures."
    if any(len(group.runs) >= IQM_SEEDS for group in comparison.groups):
        note += " IQM is the interquartile mean, with a 95% bootstrap interval."
    return Table(comparison.task, [head, *rows], [note, *differences(comparison)])


def _overall_estimates(overall: Overall) -> Iterator[tuple[str, str, Estimate | None]]:
    """For each method: its IQM, then its chance against each."""
    for label, scores in overall.scores.items():
        yield label, "IQM", estimate(interquartile_mean, scores)
        for other, others in overall.scores.items():
            yield label, f"Beats {other}", None if other == label else estimate(chance_of_beating, scores, others)


def _overall_table(overall: Overall) -> Table:
    rows: dict[str, dict[str, str]] = {label: {"Method": label} for label in overall.scores}
    for label, column, it in _overall_estimates(overall):
        bounds = "" if it is None or it.low is None else f" [{it.low:.2f}, {it.high:.2f}]"
        rows[label][column] = "-" if it is None else f"{it.value:.2f}{bounds}"
    note = (
        "Each task's scores run from 0 for its worst run to 1 for its best. IQM is their interquartile mean, and the "
        "other columns give the chance that a run beats one of that method. Brackets hold 95% stratified bootstrap "
        "intervals, which need two seeds and are too narrow with few."
    )
    missing = [f"Left out, since they lack a task: {', '.join(overall.left_out)}."] if overall.left_out else []
    cells = [list(next(iter(rows.values()))), *(list(row.values()) for row in rows.values())]
    return Table(f"Across {len(overall.tasks)} tasks", cells, [note, *missing])


def markdown(tables: Sequence[Table], left_out: Sequence[LeftOut]) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*<>|&$~]|\](?=[(\[])|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))

    lines = []
    for table in tables:
        head, *rows = ([plain(cell) for cell in row] for row in table.cells)
        lines += [f"### {plain(table.title)}", ""]
        lines += [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)] + [""]
        lines += [line for note in table.notes for line in (plain(note), "")]
    if left_out:
        lines += ["### Left out", "", *(f"- {plain(f'{folder} {reason}')}" for folder, reason in left_out), ""]
    return "\n".join(lines)


def latex(tables: Sequence[Table]) -> str:
    def plain(text: str) -> str:
        return "".join(_LATEX.get(sign, sign) for sign in " ".join(text.split()))

    lines = [r"% Needs \usepackage{booktabs}."]
    for table in tables:
        head, *rows = (" & ".join(map(plain, row)) + r" \\" for row in table.cells)
        caption = plain(" ".join([f"{table.title}.", *table.notes]))
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.cells[0]) - 1)}}}", r"\toprule", head, r"\midrule", *rows]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def _csv_rows(comparisons: Sequence[Comparison]) -> list[dict[str, Any]]:
    rows = []
    for comparison in comparisons:
        for group in comparison.groups:
            given = {name: it for name, it in budget_of(group)._asdict().items() if name != "seeds"}
            for metric in metrics_of(comparison):
                if values := group.values(metric):
                    robust: Estimate | tuple[None, ...] = interquartile_estimate(values) or (None,) * 3
                    names = ("mean", "low", "high", "iqm", "iqm_low", "iqm_high")
                    row = {"task": comparison.task, "method": group.label, "metric": metric, "seeds": len(values)}
                    rows.append(row | dict(zip(names, (*mean_estimate(values), *robust), strict=True)) | given)
    return rows


def write_tables(
    comparisons: Sequence[Comparison], overall: Overall | None, left_out: Sequence[LeftOut], out: Path
) -> str:
    """Returns the Markdown."""
    tables = [*map(_task_table, comparisons), *([_overall_table(overall)] if overall else [])]
    (out / "table.md").write_text(text := markdown(tables, left_out), encoding="utf-8")
    (out / "table.tex").write_text(latex(tables), encoding="utf-8")
    write_csv(out / "table.csv", _csv_rows(comparisons))
    if overall:
        rows = [
            {"method": label, "figure": name, **it._asdict()} for label, name, it in _overall_estimates(overall) if it
        ]
        write_csv(out / "across_tasks.csv", rows)
    return text
