"""Evaluate trained teams over a range of loss, delay or range, and draw the curves with 95% intervals."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from hetnet.evaluation.intervals import Estimate, describe_bounds, episode_estimate
from hetnet.settings.config import Config
from hetnet.settings.flags import Parser, add_saved_run_flags, take_loading
from hetnet.settings.groups import ChannelSettings
from hetnet.settings.yaml_files import comma_in_number, parse_number, parse_value
from hetnet.system.commands import make_out_folder, run_command
from hetnet.system.errors import BadInputError
from hetnet_envs.support.errors import refuse_unknown

METRICS = ("episode_steps", "agent_return", "team_return", "success_rate")


def make_parser() -> Parser:
    parser = Parser("robustness", __doc__, "%(prog)s RUN [RUN ...] --vary SETTING VALUE [VALUE ...] [--flag value ...]")
    parser.add_argument("runs", nargs="+", metavar="RUN", help="run folders or .pt files, one curve for each")
    parser.add_argument("--vary", nargs="+", required=True, metavar="WORD", help="as in: comm_drop 0 0.3 0.6")
    parser.add_argument("--out", type=Path, default="robustness", metavar="DIR", help="where to write [robustness]")
    parser.add_argument("--metric", choices=METRICS, help="what the figure shows; by default the task's own metric")
    parser.add_argument("--episodes", type=parse_number, default=1000, metavar="N", help="for each point [1000]")
    parser.add_argument("--seed", type=parse_number, default=0, metavar="N", help="seed of the episodes [0]")
    parser.add_argument("--greedy", action="store_true", help="take the likeliest actions instead of sampling")
    add_saved_run_flags(parser)
    return parser


def _read_vary(words: list[str]) -> tuple[str, dict[str, Any]]:
    """The setting's name, and its values keyed by the text that was typed."""
    name, _, first = words[0].partition("=")
    refuse_unknown([setting := name.replace("-", "_")], ChannelSettings.model_fields, "setting to vary")
    if problem := comma_in_number([word.strip(",") for word in (first, *words[1:]) if word]):
        raise BadInputError(f"in --vary, {problem}")
    values: dict[str, Any] = {}
    for word in (first, *words[1:]):
        if "=" in word:  # one value, by class
            pairs = (pair.partition("=") for pair in word.split(","))
            values[word] = {key: parse_value(text) for key, _, text in pairs}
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

    # Only now, since they load torch and Matplotlib.
    import torch

    from hetnet.evaluation.episodes import evaluate_policy
    from hetnet.evaluation.policy import load_policy
    from hetnet.experiments import collecting, plots, spreadsheets

    torch.set_num_threads(1)
    loading, out, metric = take_loading(given), given.pop("out"), given.pop("metric")
    policies, folder = {run: load_policy(run, **loading) for run in given.pop("runs")}, out.absolute()
    env, playing = given.pop("env_name", None), {name: given.pop(name) for name in ("episodes", "seed", "greedy")}
    task, *others = {env or policy.config.env_name for policy in policies.values()}
    if others:
        raise BadInputError(f"the runs are on {task} and {others[0]}, but one figure shows one environment")
    for policy, value in product(policies.values(), values.values()):  # refuse a bad value before any episode
        Config(**policy.config.saved()).naming(env).replace(**given, **{setting: value})
    make_out_folder(folder)
    rows, given["baseline"] = [], None  # it sends nothing, so it would score the same at every point
    for run, (text, value) in product(policies, values.items()):  # all have one seed, and so the same starts
        summary = evaluate_policy(policies[run], env=env, **playing, **given, **{setting: value})
        row = {"run": run, setting: value if type(value) in (int, float) else text}
        for name in [name for name in METRICS if summary[name] is not None]:
            mean, low, high = episode_estimate(summary, name, summary["episodes"])
            row |= {name: mean, f"{name}_low": low, f"{name}_high": high}
        rows.append(row)
    metric = metric or collecting.headline_metric(task, rows)
    if any(metric not in row for row in rows):
        raise BadInputError(f"metric is {metric}, but the environment does not report it")
    spreadsheets.write_csv(folder / f"{setting}.csv", rows)
    plots.write_robustness(rows, setting, metric, task, folder / setting)
    for row in rows:
        bounds = describe_bounds(Estimate(row[metric], row[f"{metric}_low"], row[f"{metric}_high"]), " ({} to {})")
        print(f"{row['run']}  {setting} {row[setting]}: {metric} {row[metric]:.4g}{bounds}")
    print(f"The table and the figure are in {out}")
    return 0


if __name__ == "__main__":
    run_command(main)
