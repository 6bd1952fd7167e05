"""A report's table, in Markdown, LaTeX and CSV."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hetnet.experiments.collecting import Comparison, Group, LeftOut
from hetnet.experiments.spreadsheets import write_csv
from hetnet.experiments.statistics import IQM_SEEDS, Estimate, interquartile_estimate, mean_estimate

TITLES = {
    "episode_steps": "Steps per episode",
    "success_rate": "Success rate",
    "agent_return": "Return per agent",
    "team_return": "Team return",
    "cars_delivered": "Cars delivered",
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


def _grid(comparison: Comparison) -> list[list[str]]:
    metrics = [name for name in metrics_of(comparison) if name != "team_return"]
    rows = [[g.label, _seeds(g), *(_cell(g.values(name)) for name in metrics)] for g in comparison.groups]
    return [["Method", "Seeds", *map(title_of, metrics)], *rows]


def _note(comparisons: Sequence[Comparison]) -> str:
    note = "Mean ± 95% interval over seeds (Student's t). One seed gives no interval."
    if any(len(group.runs) >= IQM_SEEDS for comparison in comparisons for group in comparison.groups):
        note += " IQM is the interquartile mean, with a 95% bootstrap interval."
    return note


def markdown(comparisons: Sequence[Comparison], left_out: Sequence[LeftOut]) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*<>|&$~]|\](?=[(\[])|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))

    lines = []
    for comparison in comparisons:
        head, *rows = ([plain(cell) for cell in row] for row in _grid(comparison))
        lines += [f"### {plain(comparison.task)}", ""]
        lines += [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)] + [""]
    lines += [_note(comparisons), ""]
    if left_out:
        lines += ["### Left out", "", *(f"- {plain(f'{folder} {reason}')}" for folder, reason in left_out), ""]
    return "\n".join(lines)


def latex(comparisons: Sequence[Comparison]) -> str:
    def plain(text: str) -> str:
        return "".join(_LATEX.get(sign, sign) for sign in " ".join(text.split()))

    lines = [r"% Needs \usepackage{booktabs}."]
    for comparison in comparisons:
        grid = _grid(comparison)
        head, *rows = (" & ".join(map(plain, row)) + r" \\" for row in grid)
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{plain(f'{comparison.task}. {_note([comparison])}')}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(grid[0]) - 1)}}}", r"\toprule", head, r"\midrule", *rows]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def _csv_rows(comparisons: Sequence[Comparison]) -> list[dict[str, Any]]:
    rows = []
    for comparison in comparisons:
        for group in comparison.groups:
            for metric in metrics_of(comparison):
                if values := group.values(metric):
                    robust: Estimate | tuple[None, ...] = interquartile_estimate(values) or (None,) * 3
                    names = ("mean", "low", "high", "iqm", "iqm_low", "iqm_high")
                    row = {"task": comparison.task, "method": group.label, "metric": metric, "seeds": len(values)}
                    rows.append(row | dict(zip(names, (*mean_estimate(values), *robust), strict=True)))
    return rows


def write_tables(comparisons: Sequence[Comparison], left_out: Sequence[LeftOut], out: Path) -> None:
    (out / "table.md").write_text(markdown(comparisons, left_out), encoding="utf-8")
    (out / "table.tex").write_text(latex(comparisons), encoding="utf-8")
    write_csv(out / "table.csv", _csv_rows(comparisons))
