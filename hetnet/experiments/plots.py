"""Figures: learning curves with bands, and the result against the bits sent or against the channel."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hetnet.experiments.collecting import Comparison, FinishedRun, Group
from hetnet.experiments.statistics import mean_estimate, t_margin
from hetnet.experiments.tables import TITLES, title_of
from hetnet.runs.figures import flat_figures

if TYPE_CHECKING:  # a report does not load torch
    from hetnet.experiments.robustness import Point

# Okabe and Ito's palette, with dashes and markers so that the lines survive printing in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
MARKERS = "osD^vP*X"
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "pdf.fonttype": 42,  # publishers refuse the default Type 3 fonts
    "text.parse_math": False,  # labels are users' text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "savefig.dpi": 200,
}
AXES = {"steps": ("env_steps", "Environment steps"), "time": ("elapsed_s", "Training time (s)")}
SETTING_TITLES = {
    "comm_drop": "Share of packets lost",
    "comm_burst": "Mean run of lost packets",
    "comm_delay": "Delay in steps",
    "comm_range": "Range",
}
POINTS = 200


def write_plots(comparison: Comparison, metric: str, stem: Path) -> None:
    for name, (key, title) in AXES.items():
        with _report_figure(comparison, metric, title, f"{stem}_{name}") as axes:
            means = [_curve(axes, index, group, key, metric) for index, group in enumerate(comparison.groups)]
            _fit_curves(axes, metric, np.concatenate(means))
            axes.set_ylabel(f"{title_of(metric)}, in training")
    bits = [float(np.mean(group.values("bits_per_agent_step") or [0])) for group in comparison.groups]
    if len(set(bits)) > 1:
        with _report_figure(comparison, metric, TITLES["bits_per_agent_step"], f"{stem}_bits") as axes:
            for index, (group, sent) in enumerate(zip(comparison.groups, bits, strict=True)):
                if values := group.values(metric):
                    mean = mean_estimate(values)
                    margin = None if mean.high is None else mean.high - mean.value
                    marker, colour = MARKERS[index % len(MARKERS)], COLOURS[index % len(COLOURS)]
                    axes.errorbar(sent, mean.value, margin, fmt=marker, color=colour, capsize=3, label=_legend(group))
            axes.set_xscale("symlog", base=4, linthresh=4)
            axes.set_xlim(-1 if min(bits) < 4 else min(bits) / 2, 2 * max(*bits, 2))
            axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))


def file_stem(index: int, comparison: Comparison) -> str:
    return f"{index + 1}_" + re.sub(r"\W+", "_", comparison.task, flags=re.ASCII)[:80].strip("_")


def write_robustness(points: Sequence["Point"], setting: str, metric: str, task: str, stem: Path) -> None:
    values, runs = (list(dict.fromkeys(column)) for column in zip(*((it.value, it.run) for it in points), strict=True))
    on_scale = all(not isinstance(value, str) and value >= 0 for value in values)  # unlike 1:2, or -1 for no limit
    labels = [" " + textwrap.fill(run, 80) for run in runs]  # Matplotlib hides a label that starts with _
    title = SETTING_TITLES.get(setting, setting)
    with _figure(task, title, metric, labels, "Mean and 95% interval over episodes", str(stem)) as axes:
        for index, run in enumerate(runs):
            estimates = {it.value: it.estimates[metric] for it in points if it.run == run}
            order = sorted(values) if on_scale else values
            mean, low, high = np.array([estimates[value] for value in order], float).T
            x, colour = order if on_scale else list(map(str, order)), COLOURS[index % len(COLOURS)]
            style = MARKERS[index % len(MARKERS)] + DASHES[index % len(DASHES)]
            margins = np.abs([mean - low, high - mean])
            axes.errorbar(x, mean, margins, fmt=style, color=colour, markersize=3, capsize=3, label=labels[index])
        if on_scale and all(type(value) is int for value in values):
            axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))


def _report_figure(comparison: Comparison, metric: str, x_title: str, path: str) -> AbstractContextManager[Axes]:
    several = any(len(group.runs) > 1 for group in comparison.groups)
    note = "Mean and 95% interval over seeds" if several else None
    return _figure(comparison.task, x_title, metric, list(map(_legend, comparison.groups)), note, path)


@contextmanager
def _figure(task: str, x_title: str, metric: str, labels: list[str], note: str | None, path: str) -> Iterator[Axes]:
    with matplotlib.rc_context(STYLE):
        columns = 1 if max(map(len, labels)) > 36 else 2
        figure = Figure((5.5, 3.4 + 0.18 * len(labels) / columns), layout="constrained")
        axes = figure.subplots()
        axes.set(xlabel=x_title, ylabel=title_of(metric))
        axes.set_title(textwrap.fill(task, 72), fontsize=9)
        yield axes
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside lower center", ncols=columns, title=note, fontsize=8, title_fontsize=8)
        for suffix in ("png", "pdf"):
            figure.savefig(f"{path}.{suffix}")


def _legend(group: Group) -> str:
    return textwrap.fill(f"{group.label}, {len(group.runs)} seed{'s' * (len(group.runs) > 1)}", 80)


def _points(run: FinishedRun, key: str, metric: str) -> list[tuple[float, float]]:
    """Format 1 counted episodes as they ended, so its first figures are those of the short ones alone."""
    lines = [line for line in map(flat_figures, run.lines) if line.get(metric) is not None]
    settled = run.config.num_envs * (run.config.all_env_args().get("max_steps") or 0)
    return [(line[key], line[metric]) for line in [line for line in lines if line["env_steps"] > settled] or lines]


def _curve(axes: Axes, index: int, group: Group, key: str, metric: str) -> Any:
    """Drawn over the stretch that every seed covers. Returns the mean."""
    points = [_points(run, key, metric) for run in group.runs]
    curves = [np.array(series, dtype=float).T for series in points if series]
    if not curves:
        return np.zeros(0)
    first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    grid = np.linspace(first, max(first, last), POINTS)
    values = np.array([np.interp(grid, x, y) for x, y in curves])
    mean, colour = values.mean(0), COLOURS[index % len(COLOURS)]
    dashes, marker = DASHES[index % len(DASHES)], "o" if last <= first else ""
    axes.plot(grid, mean, color=colour, linestyle=dashes, marker=marker, linewidth=1.4, label=_legend(group))
    if len(curves) > 1:
        margin = t_margin(values)
        axes.fill_between(grid, mean - margin, mean + margin, color=colour, alpha=0.18, linewidth=0)
    return mean


def _fit_curves(axes: Axes, metric: str, means: Any) -> None:
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    if metric.rpartition("/")[2] == "success_rate" and "info/" not in metric:
        axes.set_ylim(0, 1.02)
    elif metric == "episode_steps" and len(means) and means.max() > 3 * means.min():
        # The differences that matter lie just above the floor.
        axes.set_yscale("log")
        axes.set_ylim(0.85 * means.min(), 1.2 * means.max())
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
        axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_locator(ticker.NullLocator())
