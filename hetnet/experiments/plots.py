"""Figures: learning curves with bands, and the result against the bits sent or against the channel."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hetnet.evaluation.intervals import bootstrap, interquartile_mean, mean_estimate, sample_margin
from hetnet.experiments.across_tasks import Overall, estimate, has_seeds, profile
from hetnet.experiments.collecting import Comparison, FinishedRun, Group
from hetnet.experiments.markup import as_text
from hetnet.experiments.tables import TITLES, title_of
from hetnet.storage.metrics import flat_metrics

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
MOST_BANDS = 3  # more would hide each other, so each gets a panel of its own
WIDEST_LINEAR = 16  # the ratio of bits past which their axis is logarithmic


def _style(index: int) -> tuple[str, str, str]:
    """The colour, dashes and marker of a figure's line."""
    return COLOURS[index % len(COLOURS)], DASHES[index % len(DASHES)], MARKERS[index % len(MARKERS)]


def write_plots(comparison: Comparison, metric: str, folder: Path, number: int) -> None:
    """One task's figures, whose file names start with `number`."""
    stem = folder / (f"{number}_" + re.sub(r"\W+", "_", comparison.task, flags=re.ASCII)[:80].strip("_"))
    bands = sum(len(group.runs) > 1 for group in comparison.groups)
    crowded, note = bands > MOST_BANDS, "Mean and 95% interval over seeds" if bands else None
    figure = partial(_figure, comparison.task, metric, list(map(_legend, comparison.groups)))
    for name, (key, title) in AXES.items():
        with figure(title, "Mean over seeds" if crowded else note, f"{stem}_{name}") as axes:
            means = [_curve(axes, *numbered, key, metric, not crowded) for numbered in enumerate(comparison.groups)]
            for index, baseline in enumerate(comparison.baselines()):
                if values := baseline.values(metric):
                    style = DASHES[(index + 1) % len(DASHES)]
                    axes.axhline(
                        float(np.mean(values)), color="#555555", linestyle=style, linewidth=1, label=_legend(baseline)
                    )
                    means.append(np.array(values))
            _fit_curves(axes, metric, np.concatenate(means))
            axes.set_ylabel(f"{title_of(metric)}, in training")
    if crowded:
        _write_panels(comparison, metric, f"{stem}_panels")
    bits = [float(np.mean(group.values("bits_per_agent_step") or [0])) for group in comparison.groups]
    if len(set(bits)) > 1:
        with figure(TITLES["bits_per_agent_step"], note, f"{stem}_bits") as axes:
            for index, (group, sent) in enumerate(zip(comparison.groups, bits, strict=True)):
                if values := group.values(metric):
                    mean = mean_estimate(values)
                    margin = None if mean.high is None else mean.high - mean.value
                    colour, _, marker = _style(index)
                    axes.errorbar(sent, mean.value, margin, fmt=marker, color=colour, capsize=3, label=_legend(group))
            if max(bits) > WIDEST_LINEAR * min(filter(None, bits)):
                axes.set_xscale("symlog", base=4, linthresh=4)
                axes.set_xlim(-1 if min(bits) < 4 else min(bits) / 2, 2 * max(*bits, 2))
            axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))


def _write_panels(comparison: Comparison, metric: str, path: str) -> None:
    """Each method with its band, over the others' means in grey."""
    groups, (key, x_title) = comparison.groups, AXES["steps"]
    columns = 2 if len(groups) == 4 else 3 if len(groups) in (5, 6, 9) else 4
    with _saved((7, 0.9 + 1.6 * (rows := -(-len(groups) // columns))), path) as figure:
        panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flatten()
        for index, (axes, group) in enumerate(zip(panels, groups, strict=False)):
            means = [_curve(axes, *numbered, key, metric, band=False) for numbered in enumerate(groups)]
            for line in axes.lines:
                line.set(color="#BBBBBB", linestyle="-", linewidth=0.7)
            _curve(axes, index, group, key, metric, band=True)
            axes.set_title(textwrap.fill(as_text(group.label), 100 // columns), fontsize=8)
            axes.tick_params(labelbottom=index >= len(groups) - columns, labelsize=8)
        _fit_curves(panels[0], metric, np.concatenate(means))
        for axes in panels[len(groups) :]:
            axes.set_visible(False)
        figure.suptitle(textwrap.fill(f"{comparison.task}: mean and 95% interval over seeds", 100), fontsize=9)
        figure.supxlabel(x_title, fontsize=9)
        figure.supylabel(f"{title_of(metric)}, in training", fontsize=9)


def write_overall(overall: Overall, stem: Path) -> None:
    """The interquartile means, and the performance profiles."""
    title, labels = f"Across {overall.tasks} tasks", [textwrap.fill(as_text(label), 40) for label in overall.scores]
    with _saved((5.5, 1.1 + 0.3 * len(labels)), f"{stem}_iqm") as figure:
        axes = figure.subplots()
        for index, scores in enumerate(overall.scores.values()):
            mean, low, high = estimate(interquartile_mean, scores)
            colour, _, marker = _style(index)
            bounds = np.array([low, high], float)
            axes.plot(bounds, [index] * 2, color=colour, linewidth=5, alpha=0.4, solid_capstyle="butt")
            axes.plot(mean, index, marker, color=colour)
        axes.set_yticks(range(len(labels)), labels)
        axes.set(ylim=(len(labels) - 0.5, -0.5), xlabel="Interquartile mean of the scaled scores, with 95% interval")
        axes.set_title(title, fontsize=9)
    everyone = np.concatenate([task for scores in overall.scores.values() for task in scores])
    thresholds = np.linspace(min(0, everyone.min()), max(1, everyone.max()), 101)
    banded = len(labels) <= MOST_BANDS and all(map(has_seeds, overall.scores.values()))
    note = "With 95% stratified bootstrap intervals" if banded else None
    with _figure(title, "Share of runs above that score", labels, "Scaled score", note, f"{stem}_profile") as axes:
        for index, (label, scores) in enumerate(zip(labels, overall.scores.values(), strict=True)):
            colour, dashes, _ = _style(index)
            axes.step(thresholds, profile(scores, thresholds), dashes, color=colour, where="post", label=f" {label}")
            if banded:
                low, high = bootstrap(partial(profile, thresholds=thresholds), scores, resamples=2000)
                axes.fill_between(thresholds, low, high, step="post", color=colour, alpha=0.18, linewidth=0)


def write_robustness(rows: Sequence[dict[str, Any]], setting: str, metric: str, task: str, stem: Path) -> None:
    """A curve for each run. `rows` are those of the CSV file."""
    values, runs = (list(dict.fromkeys(row[name] for row in rows)) for name in (setting, "run"))
    on_scale = all(not isinstance(value, str) and value >= 0 for value in values)  # unlike 1:2, or -1 for no limit
    labels = [" " + textwrap.fill(run, 80) for run in runs]  # Matplotlib hides a label that starts with _
    title, columns = SETTING_TITLES.get(setting, setting), (metric, f"{metric}_low", f"{metric}_high")
    with _figure(task, metric, labels, title, "Mean and 95% interval over episodes", str(stem)) as axes:
        for index, run in enumerate(runs):
            by_value = {row[setting]: row for row in rows if row["run"] == run}
            order = sorted(values) if on_scale else values
            mean, low, high = np.array([[by_value[value][key] for value in order] for key in columns], float)
            x, margins = order if on_scale else list(map(str, order)), np.abs([mean - low, high - mean])
            colour, dashes, marker = _style(index)
            style = marker + dashes
            axes.errorbar(x, mean, margins, fmt=style, color=colour, markersize=3, capsize=3, label=labels[index])
        if on_scale and all(type(value) is int for value in values):
            axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))


def draw_heat_map(
    axes: Axes, table: Any, rows: Sequence[str], columns: Sequence[str], form: str, span: tuple[float, float]
) -> None:
    """With each number written in its cell."""
    axes.imshow(table, cmap="Blues", vmin=span[0], vmax=span[1], aspect="auto")
    for (row, column), value in np.ndenumerate(table):
        colour = "white" if value - span[0] > 0.6 * (span[1] - span[0]) else "black"
        axes.text(
            column,
            row,
            "-" if np.isnan(value) else form.format(value),
            ha="center",
            va="center",
            color=colour,
            fontsize=7,
        )
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)
    axes.grid(False)


def write_cross_play(matches: Sequence[dict[str, Any]], players: Sequence[str], path: Path) -> None:
    """`matches` go row by row."""
    table = np.reshape([match["agent_return"] for match in matches], (len(players), -1))
    names = list(map(str, range(1, len(players) + 1)))
    with matplotlib.rc_context(STYLE):
        figure = Figure((3.4 + 0.5 * len(players), 1.4 + 0.5 * len(players)), layout="constrained")
        axes = figure.subplots()
        rows = [
            f"{name}: {player if len(player) <= 30 else '…' + player[-29:]}"
            for name, player in zip(names, players, strict=True)
        ]
        draw_heat_map(axes, table, rows, names, "{:.3g}", (table.min(), table.max()))
        agents = textwrap.shorten(", ".join(matches[0]["row_agents"]), 30, placeholder=" …")
        axes.set(title="Return per agent of mixed teams", ylabel=f"Plays {agents}", xlabel="Plays the others")
        figure.savefig(path)


@contextmanager
def _figure(task: str, metric: str, labels: list[str], x_title: str, note: str | None, path: str) -> Iterator[Axes]:
    columns = 1 if max(map(len, labels)) > 36 else 2
    with _saved((5.5, 3.4 + 0.18 * len(labels) / columns), path) as figure:
        axes = figure.subplots()
        axes.set(xlabel=x_title, ylabel=title_of(metric))
        axes.set_title(textwrap.fill(task, 72), fontsize=9)
        yield axes
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside lower center", ncols=columns, title=note, fontsize=8, title_fontsize=8)


@contextmanager
def _saved(inches: tuple[float, float], path: str) -> Iterator[Figure]:
    with matplotlib.rc_context(STYLE):
        yield (figure := Figure(inches, layout="constrained"))
        for suffix in ("png", "pdf"):
            figure.savefig(f"{path}.{suffix}")


def _legend(group: Group) -> str:
    """It starts with a space, since Matplotlib hides a label that starts with _."""
    return " " + textwrap.fill(f"{as_text(group.label)}, {len(group.runs)} seed{'s' * (len(group.runs) > 1)}", 80)


def _points(run: FinishedRun, key: str, metric: str) -> list[tuple[float, float]]:
    """Format 1 counted episodes as they ended, so its first metrics are of short episodes alone, and are skipped."""
    lines = [line for line in map(flat_metrics, run.lines) if line.get(metric) is not None]
    settled = run.config.num_envs * (run.config.all_env_args().get("max_steps") or 0)
    return [(line[key], line[metric]) for line in [line for line in lines if line["env_steps"] > settled] or lines]


def _curve(axes: Axes, index: int, group: Group, key: str, metric: str, band: bool) -> Any:
    """Draws a group's mean over the range of x that every seed covers, and returns it."""
    points = [_points(run, key, metric) for run in group.runs]
    curves = [np.array(series, dtype=float).T for series in points if series]
    if not curves:
        return np.zeros(0)
    first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    grid = np.linspace(first, max(first, last), POINTS)
    values = np.array([np.interp(grid, x, y) for x, y in curves])
    mean, marker = values.mean(0), "o" if last <= first else ""
    colour, dashes, _ = _style(index)
    axes.plot(grid, mean, color=colour, linestyle=dashes, marker=marker, linewidth=1.4, label=_legend(group))
    if band and len(curves) > 1:
        margin = sample_margin(values)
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
