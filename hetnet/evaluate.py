"""Evaluate a trained team on fresh episodes, and record them if asked."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hetnet.settings.flags import Parser
from hetnet.settings.groups import RunSettings, WorkerSettings
from hetnet.settings.saved_run_flags import add_saved_run_flags, take_loading
from hetnet.settings.yaml_files import parse_number
from hetnet.system.commands import run_command
from hetnet.system.errors import BadInputError
from hetnet.system.output import output_to_stderr


def make_parser() -> Parser:
    parser = Parser("evaluate", __doc__, "%(prog)s RUN_DIR_OR_CHECKPOINT [--flag value ...]")
    parser.add_argument("run", help="a run folder, which means its newest checkpoint, or a .pt file")
    parser.add_argument("--episodes", type=parse_number, default=1000, metavar="N", help="episodes to play [1000]")
    parser.add_argument("--seed", type=parse_number, default=0, metavar="N", help="seed of the episodes [0]")
    parser.add_argument("--greedy", action="store_true", help="take the likeliest actions instead of sampling")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--video", type=Path, metavar="OUT.gif", help="record a few more episodes, with their links")
    parser.add_argument("--video_episodes", type=parse_number, default=3, metavar="N", help="episodes to record [3]")
    parser.add_argument("--dump", type=Path, metavar="OUT.npz", help="save each step's actions, messages and more")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N [cpu]")
    limits = RunSettings.model_fields["eval_max_steps"], WorkerSettings.model_fields["worker_timeout"]
    add_saved_run_flags(parser, eval_max_steps=limits[0], worker_timeout=limits[1])
    return parser


def _require_output(flag: str, path: Path | None, suffix: str) -> None:
    if path is not None and (path.suffix.lower() != suffix or not path.parent.is_dir() or path.is_dir()):
        raise BadInputError(f"{flag} is {path}, but must be a {suffix} file in a folder that exists")


def _evaluate(given: dict[str, Any]) -> dict[str, Any]:
    """Takes its own flags out of `given`; the rest are changed settings."""
    video, dump, seed, greedy = (given.pop(name) for name in ("video", "dump", "seed", "greedy"))
    _require_output("video", video, ".gif")
    _require_output("dump", dump, ".npz")
    video, dump = (path and path.absolute() for path in (video, dump))  # an environment may change the current folder

    # Only now, since they load torch.
    import torch

    from hetnet.evaluation import episodes, policy, recording

    torch.set_num_threads(1)
    team = policy.load_policy(given.pop("run"), device=given.pop("device"), **take_loading(given))
    env, count, filmed = given.pop("env_name", None), given.pop("episodes"), given.pop("video_episodes")
    if video:
        with episodes.open_evaluation(team, filmed, env, given, max_copies=1) as setup:
            recording.record_video(setup, filmed, seed, greedy, video)
    with episodes.open_evaluation(team, count, env, given) as setup:
        if dump:
            return recording.dump_episodes(setup, count, seed, greedy, dump).summary
        return episodes.play_episodes(setup, count, seed, greedy).summary


def main(words: Sequence[str]) -> int:
    given = vars(make_parser().read(words))
    as_json = given.pop("json")
    with output_to_stderr():  # what an environment prints must not end up in the JSON
        summary = _evaluate(given)
    if as_json:
        print(json.dumps(summary))
        return 0
    summary |= {f"class_return of {name}": value for name, value in summary.pop("class_return").items()}
    for name, value in summary.items():
        if value is not None:
            print(f"{name:<27} {value:.6g}")
    return 0


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
