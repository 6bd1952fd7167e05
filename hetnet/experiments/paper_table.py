"""The table of a paper: methods by tasks, with the best in bold."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy
from tabulate import tabulate

from hetnet.evaluation.intervals import CONFIDENCE
from hetnet.experiments.collecting import Comparison
from hetnet.experiments.markup import PACKAGES, as_latex, as_markdown, latex_row, latex_table
from hetnet.experiments.tables import describe_mean, title_of

NOTE = (
    "Mean ± 95% interval over seeds. The best of each column is bold, with those that Welch's t-test cannot tell from "
    "it at the 5% level."
)
ONE_SEED = " A method with one seed has no interval, and is bold only if it is the best."


class Column(NamedTuple):
    metric: str
    sign: int  # 1 if more is better, -1 if less is, and 0 if neither


def in_bold(by_method: dict[str, list[float]], sign: int) -> set[str]:
    if not (sign and by_method):
        return set()
    means = {label: sign * np.mean(values) for label, values in by_method.items()}
    best = by_method[max(means, key=means.__getitem__)]

    def is_as_good(values: list[float]) -> bool:
        if np.mean(values) == np.mean(best) or min(len(values), len(best)) < 2 or not np.std(values) + np.std(best):
            return bool(np.mean(values) == np.mean(best))
        described = [part for seeds in (best, values) for part in (np.mean(seeds), np.std(seeds, ddof=1), len(seeds))]
        return bool(scipy.stats.ttest_ind_from_stats(*described, equal_var=False).pvalue > 1 - CONFIDENCE)

    return {label for label, values in by_method.items() if is_as_good(values)}


def write_paper_table(
    comparisons: Sequence[Comparison], columns: Sequence[Sequence[Column]], caption: str, label: str, stem: Path
) -> None:
    """As `.tex` and `.md`. Each task has its own `columns`."""
    groups = [[*comparison.groups, *comparison.baselines()] for comparison in comparisons]
    methods, titles = list(dict.fromkeys(group.label for of_task in groups for group in of_task)), []
    cells: dict[str, list[tuple[str, bool]]] = {method: [] for method in methods}
    for of_task, chosen in zip(groups, columns, strict=True):
        for metric, sign in chosen:
            by_method = {group.label: values for group in of_task if (values := group.values(metric))}
            bold = in_bold(by_method, sign)
            titles.append(title_of(metric) + {1: " ↑", -1: " ↓", 0: ""}[sign])
            for method in methods:
                cells[method].append((describe_mean(by_method.get(method, [])), method in bold))
    note = NOTE + ONE_SEED * any(len(group.runs) == 1 for of_task in groups for group in of_task)
    tasks = [(comparison.task, len(chosen)) for comparison, chosen in zip(comparisons, columns, strict=True)]

    spans, rules, start = [], [], 2
    for task, count in tasks:
        spans.append(rf"\multicolumn{{{count}}}{{c}}{{{as_latex(task)}}}")
        rules.append(rf"\cmidrule(lr){{{start}-{start + count - 1}}}")
        start += count
    rows = [
        [as_latex(method), *(rf"\textbf{{{as_latex(text)}}}" if bold else as_latex(text) for text, bold in row)]
        for method, row in cells.items()
    ]
    above, captions = [latex_row(["", *spans]), " ".join(rules)], filter(None, map(as_latex, (caption, note)))
    table = latex_table([["Method", *map(as_latex, titles)], *rows], " ".join(captions), label, above)
    stem.with_suffix(".tex").write_text(f"{PACKAGES}\n{table}", encoding="utf-8")

    of_column = [task for task, count in tasks for _ in range(count)]
    header = [
        "Method",
        *(f"{as_markdown(task)}: {as_markdown(title)}" for task, title in zip(of_column, titles, strict=True)),
    ]
    rows = [
        [as_markdown(method), *(f"**{text}**" if bold else text for text, bold in row)] for method, row in cells.items()
    ]
    table = tabulate(rows, header, "github", stralign=None, disable_numparse=True)
    stem.with_suffix(".md").write_text(f"{table}\n\n{as_markdown(caption)} {note}".rstrip() + "\n", encoding="utf-8")
