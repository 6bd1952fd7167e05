"""Turn finished runs into a table and figures, with 95% intervals over seeds."""

from collections.abc import Sequence
from pathlib import Path

from hetnet.experiments import across_tasks, tables
from hetnet.experiments.collecting import compare, find_runs, headline_metric
from hetnet.settings.best_metric import KNOWN_DIRECTIONS
from hetnet.settings.flags import Parser
from hetnet.system.commands import make_out_folder, run_command
from hetnet.system.errors import warn
from hetnet_envs.support.errors import refuse_unknown

METRICS = ("episode_steps", "success_rate", "agent_return", "team_return", "cars_delivered", "rescues")


def main(words: Sequence[str]) -> int:
    parser = Parser("report", __doc__)
    parser.add_argument("runs", nargs="+", metavar="DIR_OR_RUN", help="run folders, or folders that hold them")
    parser.add_argument("--out", type=Path, default=Path("report"), metavar="DIR", help="where to write [report]")
    names = f"{', '.join(METRICS)}, info/NAME or sides/SIDE/NAME"
    parser.add_argument("--metric", metavar="NAME", help=f"what the figures show: {names} [the task's own metric]")
    parser.add_argument("--lower_is_better", action="store_true", help="for a --metric of your own, across tasks")
    given = parser.read(words)
    runs, unfinished = find_runs(given.runs)
    comparisons, repeats = compare(runs)
    left_out = unfinished | repeats
    for folder, reason in left_out.items():
        warn(f"leaving out {folder}, which {reason}")

    from hetnet.experiments import plots  # only now, since Matplotlib is slow to load

    if (chosen := given.metric) not in (None, *METRICS):
        known = [name for comparison in comparisons for name in tables.metrics_of(comparison)]
        chosen = f"info/{chosen}" if f"info/{chosen}" in known else chosen
        refuse_unknown([chosen], dict.fromkeys(known), "metric")
    make_out_folder(given.out)
    metrics = []
    for comparison in comparisons:
        evaluations = [run.metrics for group in comparison.groups for run in group.runs]
        metrics.append(chosen or headline_metric(comparison.groups[0].runs[0].config.env_name, evaluations))
    lower = [given.lower_is_better or KNOWN_DIRECTIONS.get(name.rpartition("/")[2]) == "min" for name in metrics]
    overall = across_tasks.overall(comparisons, metrics, lower)
    text = tables.write_tables(comparisons, overall, left_out, given.out)
    for index, (comparison, metric) in enumerate(zip(comparisons, metrics, strict=True)):
        plots.write_plots(comparison, metric, given.out, index + 1)
    if overall:
        plots.write_overall(overall, given.out / "across_tasks")
    print(f"{text}\nTables and figures are in {given.out}")
    return 0


if __name__ == "__main__":
    run_command(main)
