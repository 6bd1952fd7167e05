"""One trial of a sweep, as a process: train or resume, then evaluate."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path

import hetnet
from hetnet.evaluation.episodes import play_until_tight
from hetnet.experiments.outcomes import SETTINGS, update_outcome
from hetnet.settings.yaml_files import read_mapping
from hetnet.storage.folder import read_metrics
from hetnet.system.commands import run_command


def _die_with_sweep() -> None:
    """The sweep holds our standard input open. If it is killed, a trial that ran on would block its restart."""
    os.read(0, 1)
    os._exit(1)


def main(words: Sequence[str]) -> int:
    threading.Thread(target=_die_with_sweep, daemon=True).start()
    folder = Path(words[0])
    config = hetnet.Config(**read_mapping(folder / SETTINGS, any_size=True), run_dir=folder, resume="auto")
    earlier = read_metrics(folder)  # so that an interrupted trial gets no more time than the others
    run = hetnet.fit(config, _seconds_spent=earlier[-1]["elapsed_s"] if earlier else 0.0)
    seconds = run.config.closing_seconds
    closing = run.metrics[-1].get("eval") if seconds and run.metrics else None  # it has far more episodes
    evaluation = closing or play_until_tight(run.policy, config.seed, seconds)
    steps = run.metrics[-1]["env_steps"] if run.metrics else 0
    update_outcome(folder, status="done", evaluation=evaluation, env_steps=steps)
    return 0


if __name__ == "__main__":
    run_command(main)
