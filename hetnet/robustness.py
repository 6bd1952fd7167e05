"""Evaluate trained teams over a range of loss, delay or range, and draw the curves with 95% intervals."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hetnet.settings.flags import Parser
from hetnet.settings.groups import ChannelSettings
from hetnet.settings.saved_run_flags import add_saved_run_flags, take_loading
from hetnet.settings.yaml_files import comma_in_number, parse_number, parse_value
from hetnet.system.commands import make_out_folder, run_command
from hetnet.system.errors import BadInputError
from hetnet_envs.support.errors import refuse_unknown

METRICS = ("episode_steps", "success_rate", "agent_return", "team_return")


def make_parser() -> Parser:
    parser = Parser("robustness", __doc__, "%(prog)s RUN [RUN ...] --vary SETTING VALUE [VALUE ...] [--flag value ...]")
    parser.add_argument("runs", nargs="+", metavar="RUN", help="run folders or .pt files, one curve for each")
    parser.add_argument("--vary", nargs="+", required=True, metavar="WORD", help="as in: comm_drop 0 0.3 0.6")
    parser.add_argument(
        "--out", type=Path, default=Path("robustness"), metavar="DIR", help="where to write [robustness]"
    )
    parser.add_argument("--metric", choices=METRICS, help="what the figure shows; by default the task's own measure")
    parser.add_argument("--episodes", type=parse_number, default=1000, metavar="N", help="for each point [1000]")
    parser.add_argument("--seed", type=parse_number, default=0, metavar="N", help="seed of the episodes [0]")
    parser.add_argument("--greedy", action="store_true", help="take the likeliest actions instead of sampling")
    add_saved_run_flags(parser)
    return parser


def _read_vary(words: list[str]) -> tuple[str, dict[str, Any]]:
    """The setting, and its values by their text."""
    name, _, first = words[0].partition("=")
    refuse_unknown([setting := name.replace("-", "_")], ChannelSettings.model_fields, "setting to vary")
    if problem := comma_in_number([word.strip(",") for word in (first, *words[1:]) if word]):
        raise BadInputError(f"in --vary, {problem}")
    values: dict[str, Any] = {}
    for word in (first, *words[1:]):
        if "=" in word:  # one value, by class
            values[word] = {key: parse_value(text) for key, _, text in (it.partition("=") for it in word.split(","))}
        else:
            values |= {text: parse_value(text) for text in ([word] if word[:1] == "[" else word.split(",")) if text}
    if not values:
        raise BadInputError(f"give the values of {setting} after its name, as in --vary {setting} 1 2")
    return setting, values


def main(words: Sequence[str]) -> int:
    given = vars(make_parser().read(words))
    setting, values = _read_vary(given.pop("vary"))
    if setting in given:
        raise BadInputError(f"{setting} is given twice, as a flag and in --vary")

    # Only now, since they load torch, SciPy and Matplotlib.
    import torch

    from hetnet.evaluation.policy import load_policy
    from hetnet.experiments import plots, robustness, spreadsheets, statistics

    torch.set_num_threads(1)
    loading, out, metric = take_loading(given), given.pop("out"), given.pop("metric")
    policies, folder = {run: load_policy(run, **loading) for run in given.pop("runs")}, out.absolute()
    playing = [given.pop(name, None) for name in ("episodes", "seed", "greedy", "env_name")]
    trial = robustness.Trial._make([*playing, given])
    task, *others = {trial.env or policy.config.env_name for policy in policies.values()}
    if others:
        raise BadInputError(f"the runs are on {task} and {others[0]}, but one figure shows one environment")
    pending = robustness.measure(policies, setting, values, trial)
    make_out_folder(folder)
    points = list(pending)
    metric = metric or statistics.headline_metric(task, [point.estimates for point in points])
    if any(metric not in point.estimates for point in points):
        raise BadInputError(f"metric is {metric}, but the environment does not report it")
    spreadsheets.write_csv(folder / f"{setting}.csv", [point.row(setting) for point in points])
    plots.write_robustness(points, setting, metric, task, folder / setting)
    for run, value, estimates in points:
        mean, low, high = estimates[metric]
        print(f"{run}  {setting} {value}: {metric} {mean:.4g}" + ("" if low is None else f" ({low:.4g} to {high:.4g})"))
    print(f"The table and the figure are in {out}")
    return 0


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
