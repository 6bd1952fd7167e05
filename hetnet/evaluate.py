"""Evaluate a trained team or a controller on fresh episodes. Several runs play with or against each other."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

import hetnet
from hetnet.evaluation.intervals import describe_infos, describe_intervals
from hetnet.runs.terminal import describe_verdicts
from hetnet.settings.config import SETTING_NAMES
from hetnet.settings.flags import Parser, add_saved_run_flags, take_loading
from hetnet.settings.groups import RunSettings, WorkerSettings
from hetnet.settings.scenario import RANDOM, is_script, player_name
from hetnet.settings.yaml_files import parse_number
from hetnet.storage.files import write_whole
from hetnet.storage.metrics import flat_metrics
from hetnet.system.commands import run_command
from hetnet.system.errors import BadInputError
from hetnet.system.output import output_to_stderr


def make_parser() -> Parser:
    parser = Parser("evaluate", __doc__, "%(prog)s RUN [RUN ...] [--flag value ...]")
    players = "a run folder (its newest checkpoint) or a .pt file; or a controller, module:function, or random"
    parser.add_argument("runs", nargs="+", metavar="RUN", help=players)
    parser.add_argument("--episodes", type=parse_number, default=1000, metavar="N", help="episodes to play [1000]")
    parser.add_argument("--seed", type=parse_number, default=0, metavar="N", help="seed of the episodes [0]")
    parser.add_argument("--greedy", action="store_true", help="take the likeliest actions instead of sampling")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--video", type=Path, metavar="OUT.gif", help="record a few more episodes, with their links")
    parser.add_argument("--video_episodes", type=parse_number, default=3, metavar="N", help="episodes to record [3]")
    parser.add_argument("--dump", type=Path, metavar="OUT.npz", help="save each step's actions, messages and more")
    parser.add_argument(
        "--rows", nargs="+", metavar="AGENT", help="cross-play: whom a row plays [the first class, or half]"
    )
    parser.add_argument(
        "--heat_map", type=Path, metavar="OUT.png", help="cross-play: where it is drawn [cross_play.png]"
    )
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N [cpu]")
    limits = RunSettings.model_fields["eval_max_steps"], WorkerSettings.model_fields["worker_timeout"]
    add_saved_run_flags(parser, eval_max_steps=limits[0], worker_timeout=limits[1])
    return parser


def _require_output(flag: str, path: Path | None, suffix: str) -> None:
    if path is not None and (path.suffix.lower() != suffix or not path.parent.is_dir() or path.is_dir()):
        raise BadInputError(f"{flag} is {path}, but must be a {suffix} file in a folder that exists")


def _refuse(given: dict[str, Any], flags: Sequence[str], use: str) -> None:
    """Takes those flags out of `given`."""
    for flag in flags:
        if given.pop(flag):
            raise BadInputError(f"{flag} is for {use}")


def _load(run: str, given: dict[str, Any]) -> "hetnet.Policy":
    import torch

    from hetnet.evaluation.scripted import ScriptedPolicy

    torch.set_num_threads(1)
    device, loading = given.pop("device"), take_loading(given)
    if (run != RANDOM and not is_script(run)) or Path(run).exists():
        return hetnet.load_policy(run, device=device, **loading)
    settings = {name: value for name, value in given.items() if name in SETTING_NAMES}
    return ScriptedPolicy(run, given.get("env_name"), settings | {"action_filter": loading["action_filter"]}, device)


def _evaluate(given: dict[str, Any]) -> dict[str, Any]:
    """Takes its own flags out of `given`; the rest are changed settings."""
    video, dump, seed, greedy = (given.pop(name) for name in ("video", "dump", "seed", "greedy"))
    _refuse(given, ("rows", "heat_map"), "several runs of one team")
    _require_output("video", video, ".gif")
    _require_output("dump", dump, ".npz")
    video, dump = (path and path.absolute() for path in (video, dump))  # an environment may change the current folder

    from hetnet.evaluation import dumping, episodes, filming  # only now, since they load torch

    team = _load(given.pop("runs")[0], given)
    env, count, filmed = given.pop("env_name", None), given.pop("episodes"), given.pop("video_episodes")
    if video:
        write_whole(video, filming.film(team, filmed, env, given, seed, greedy))
    if not dump:
        return episodes.evaluate_policy(team, count, env, seed=seed, greedy=greedy, **given)
    with episodes.open_evaluation(team, count, env, given) as setup:
        return dumping.dump_episodes(setup.with_baseline(), count, seed, greedy, dump).summary


def _play_each_other(given: dict[str, Any]) -> tuple[list[dict[str, Any]], str]:
    """The matches, and their tables."""
    one_run = "one run; give the other sides' players with --opponents"
    _refuse(given, ("video", "dump"), one_run)
    _require_output("heat_map", given["heat_map"], ".png")
    heat_map = given["heat_map"] or Path("cross_play.png")
    drawn = heat_map.absolute()  # an environment may change the current folder
    players = {word: player_name(word) for word in given.pop("runs")}
    if not (runs := [word for word in players if word != RANDOM and not is_script(word)]):
        raise BadInputError("one of the players must be a run, whose environment they play in")

    from hetnet.evaluation import cross_play, tournament
    from hetnet.storage.checkpoints import BEST, checkpoint_folder

    if given["best"]:
        players |= {run: str(checkpoint_folder(Path(players[run])) / BEST) for run in runs if Path(run).is_dir()}
    host = _load(runs[0], given)
    env, count, seed, _ = (given.pop(name, None) for name in ("env_name", "episodes", "seed", "video_episodes"))
    if len(given.get("sides") or host.team.sides) < 2:
        from hetnet.experiments.plots import write_cross_play

        rows, greedy, _ = (given.pop(name) for name in ("rows", "greedy", "heat_map"))
        matches = list(cross_play.play_mixed(host, players, rows or [], count, env, given, seed, greedy))
        write_cross_play(matches, list(players), drawn)
        return matches, f"{cross_play.matrix(matches, list(players))}\nThe heat map is {heat_map}"
    _refuse(given, ("greedy",), one_run)
    _refuse(given, ("rows", "heat_map"), "a team with no sides")
    if not (matches := list(tournament.play_matches(host, players, count, env, given, seed))):
        raise BadInputError("no match can be played, since there is a side that none of these runs has trained")
    return matches, tournament.tables(matches, list(players))


def _print_metrics(summary: dict[str, Any]) -> None:
    verdicts = list(describe_verdicts(summary))
    infos = describe_infos(summary)
    summary = {
        name: value for name, value in summary.items() if name not in ("constraints", "baseline", "over_baseline")
    }
    by_class = {f"class_return of {name}": value for name, value in summary.pop("class_return").items()}
    rows = [(name, f"{value:.6g}") for name, value in (flat_metrics(summary) | by_class).items() if value is not None]
    print(tabulate(rows, tablefmt="plain", disable_numparse=True))
    if intervals := describe_intervals(summary):
        print(", ".join(filter(None, (intervals, infos))))
    for line in verdicts:
        print(line)


def main(words: Sequence[str]) -> int:
    given = vars(make_parser().read(words))
    as_json, tables = given.pop("json"), ""
    with output_to_stderr():  # what an environment prints must not end up in the JSON
        if len(given["runs"]) > 1:
            matches, tables = _play_each_other(given)
            result = {"matches": matches}
        else:
            result = _evaluate(given)
    if as_json or tables:
        print(json.dumps(result) if as_json else tables)
    else:
        _print_metrics(result)
    return 0


if __name__ == "__main__":
    run_command(main)
