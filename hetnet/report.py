"""Turn finished runs into tables and figures, with 95% intervals over seeds."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from hetnet.experiments import across_tasks, tables
from hetnet.experiments.collecting import Comparison, compare, find_runs, headline_metric
from hetnet.experiments.paper_table import Column, write_paper_table
from hetnet.experiments.scales import scale_of
from hetnet.settings.best_metric import KNOWN_DIRECTIONS
from hetnet.settings.flags import Parser
from hetnet.system.commands import make_out_folder, run_command
from hetnet.system.errors import BadInputError, warn
from hetnet_envs.support.errors import refuse_unknown

METRICS = ("episode_steps", "success_rate", "agent_return", "team_return", "cars_delivered", "rescues")
SIGNS = {"max": 1, "min": -1}


def make_parser() -> Parser:
    parser = Parser("report", __doc__)
    parser.add_argument("runs", nargs="+", metavar="DIR_OR_RUN", help="run folders, or folders that hold them")
    parser.add_argument("--out", type=Path, default=Path("report"), metavar="DIR", help="where to write [report]")
    names = f"{', '.join(METRICS)}, info/NAME or sides/SIDE/NAME"
    parser.add_argument("--metric", metavar="NAME", help=f"what the figures show: {names} [the task's own metric]")
    parser.add_argument("--lower_is_better", action="store_true", help="for a --metric of your own, across tasks")
    bounds = "by a task's name or number, the scores that count as 0 and 1 across tasks [random play:the best row]"
    parser.add_argument("--bounds", nargs="+", metavar="TASK=ZERO:ONE", help=bounds)
    paper = parser.add_argument_group("The table of methods by tasks. Text that starts with latex: is not escaped")
    paper.add_argument(
        "--columns", nargs="+", metavar="NAME", help="its metrics, a method's own too, with any :min or :max"
    )
    paper.add_argument("--tasks", nargs="+", metavar="TASK=TEXT", help="a task's heading, by its name or number")
    paper.add_argument("--caption", default="", metavar="TEXT", help="how its caption starts")
    paper.add_argument("--label", default="tab:results", metavar="NAME", help="its LaTeX label [tab:results]")
    return parser


def _known(name: str, comparisons: Sequence[Comparison]) -> str:
    """The metric's full name."""
    runs = [run for comparison in comparisons for group in comparison.groups for run in group.runs]
    known = [name for comparison in comparisons for name in tables.metrics_of(comparison)]
    known += [
        name for run in runs for name in run.metrics if name.startswith(("figures/", "losses/", "over_baseline/"))
    ]
    found = next((prefix + name for prefix in ("", "info/", "figures/", "losses/") if prefix + name in known), name)
    refuse_unknown([found], dict.fromkeys([*known, *METRICS]), "metric")
    return found


def _column(text: str, comparisons: Sequence[Comparison]) -> Column:
    name, _, direction = text.rpartition(":")
    if direction not in SIGNS:
        name, direction = text, KNOWN_DIRECTIONS.get(text.rpartition("/")[2], "")
    return Column(_known(name, comparisons), SIGNS.get(direction, 0))


def _names(comparisons: Sequence[Comparison]) -> list[set[str]]:
    """What a user may call each task."""
    return [{str(n), task.task, task.groups[0].runs[0].config.env_name} for n, task in enumerate(comparisons, 1)]


def _headed(words: Sequence[str], comparisons: Sequence[Comparison]) -> list[Comparison]:
    names, headed = _names(comparisons), list(comparisons)
    for word in words:
        task, _, heading = word.partition("=")
        places = [place for place, known in enumerate(names) if task in known]
        if len(places) != 1 or not heading:
            listing = "; ".join(f"{number} is {known.task}" for number, known in enumerate(comparisons, 1))
            raise BadInputError(f"tasks has {word!r}, but takes TASK=TEXT, with one task's name or number: {listing}")
        headed[places[0]] = comparisons[places[0]]._replace(task=heading)
    return headed


def _bounds(words: Sequence[str], comparisons: Sequence[Comparison]) -> list[list[float]]:
    """For each task."""
    names = _names(comparisons)
    stated: list[list[float]] = [[] for _ in comparisons]
    for word in words:
        task, _, text = word.rpartition("=")
        try:
            numbers = [float(number) for number in text.split(":")]
        except ValueError:
            numbers = []
        if not (len(numbers) == len(set(numbers)) in (1, 2) and all(map(math.isfinite, numbers))):
            raise BadInputError(
                f"bounds has {word!r}, but takes TASK=BEST or TASK=ZERO:ONE, with two different numbers"
            )
        refuse_unknown([task], sorted(set().union(*names)), "task in bounds")
        stated = [numbers if task in known else earlier for known, earlier in zip(names, stated, strict=True)]
    return stated


def main(words: Sequence[str]) -> int:
    given = make_parser().read(words)
    if not re.fullmatch(r"[\w:.\-]+", given.label, re.ASCII):
        raise BadInputError(f"label is {given.label!r}, but must hold only letters, digits and : . - _")
    runs, unfinished = find_runs(given.runs)
    comparisons, repeats = compare(runs)
    left_out = unfinished | repeats
    for folder, reason in left_out.items():
        warn(f"leaving out {folder}, which {reason}")
    headed = _headed(given.tasks or [], comparisons)

    from hetnet.experiments import plots  # only now, since Matplotlib is slow to load

    chosen, bounds = given.metric and _known(given.metric, comparisons), _bounds(given.bounds or [], comparisons)
    columns = [_column(text, comparisons) for text in given.columns or []]
    make_out_folder(given.out)
    metrics = []
    for comparison in comparisons:
        evaluations = [run.metrics for group in comparison.groups for run in group.runs]
        metrics.append(chosen or headline_metric(comparison.groups[0].runs[0].config.env_name, evaluations))
    lower = [given.lower_is_better or KNOWN_DIRECTIONS.get(name.rpartition("/")[2]) == "min" for name in metrics]
    overall = None
    if len(comparisons) > 1:
        overall = across_tasks.overall(comparisons, metrics, list(map(scale_of, comparisons, metrics, lower, bounds)))
    text = tables.write_tables(comparisons, overall, left_out, given.out)
    by_task = [
        columns or [Column(metric, -1 if is_lower else 1)] for metric, is_lower in zip(metrics, lower, strict=True)
    ]
    write_paper_table(headed, by_task, given.caption, given.label, given.out / "methods_by_tasks")
    for index, (comparison, metric) in enumerate(zip(comparisons, metrics, strict=True)):
        plots.write_plots(comparison, metric, given.out, index + 1)
    if overall:
        plots.write_overall(overall, given.out / "across_tasks")
    print(f"{text}\nTables and figures are in {given.out}")
    return 0


if __name__ == "__main__":
    run_command(main)
