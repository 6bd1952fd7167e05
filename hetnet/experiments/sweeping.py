"""`run_sweep`: check every trial, then keep the slots full until all are done."""

import re
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.live import Live

from hetnet.experiments.grid import Trial, read_trials
from hetnet.experiments.outcomes import LOG, is_trial, read_outcome
from hetnet.experiments.running import RunningTrial
from hetnet.experiments.slots import Slots
from hetnet.experiments.sweep_results import Row, SweepResults, live_table
from hetnet.learning.assembly import find_plugins
from hetnet.runs.folder import holds_run, lock_folder
from hetnet.runs.stopping import StopRequest
from hetnet.settings.plugins import find_plugin, users_own
from hetnet.system.commands import path_word, program_word
from hetnet.system.devices import require_device
from hetnet.system.errors import BadInputError, RunStopped
from hetnet.system.output import forgiving_output
from hetnet.system.resources import usable_cpus
from hetnet.system.user_code import keeping_folder, user_code
from hetnet.training.checks import check_run
from hetnet.training.resume import plan_new
from hetnet_envs.registry import load, names_code

POLL_SECONDS = 0.05


@forgiving_output()
def run_sweep(
    sweep: str | Path | Mapping[str, Any],
    run_dir: str | Path | None = None,
    *,
    dry_run: bool = False,
    per_gpu: int = 2,
    shard: str | None = None,
) -> list[Row]:
    """Run a sweep file, or a dictionary of the same form. Returns the rows of `results.csv` for this shard's trials.

    A failed trial is no error: its row has the status `failed` and a `cause`. Calling again carries the sweep on.
    """
    if isinstance(per_gpu, bool) or not isinstance(per_gpu, int) or per_gpu < 1:
        raise BadInputError(f"per_gpu is {per_gpu!r}, but must be a whole number, at least 1")
    if run_dir is None and not dry_run:
        raise BadInputError("a sweep needs --run_dir, the folder for its trials")
    index, shards = _parse_shard(shard)
    sweep_dir = Path(run_dir or ".").expanduser()
    if run_dir is not None and holds_run(sweep_dir):
        raise BadInputError(f"run_dir is {sweep_dir}, which holds a single run; give the sweep a folder of its own")
    listed = read_trials(sweep)
    for trial in {trial.label: trial for trial in listed}.values():
        with keeping_folder(), user_code("checking a trial", trial.config.worker_timeout, starting=True):
            _check(trial)
    existing = {folder.name.rpartition("_")[2]: folder for folder in sweep_dir.glob("*") if is_trial(folder)}
    results = SweepResults(sweep_dir, {trial.folder(sweep_dir, existing): trial for trial in listed})
    mine = list(results.trials)[index::shards]
    if dry_run:
        for folder in mine:
            trial = results.trials[folder]
            print(f"{trial.label}, seed={trial.config.seed}: {read_outcome(folder)['status']}")
        print(f"{len(mine)} trials")
        return results.rows()[index::shards]

    lock = lock_folder(sweep_dir, f".lock_{index}_of_{shards}")
    try:
        with StopRequest() as stop:
            _schedule(results, mine, Slots(usable_cpus(), torch.cuda.device_count(), per_gpu), stop)
    finally:
        rows = results.write_table()
        lock.release()
    Console().print(results.closing_table(rows))
    print(f"Results: {sweep_dir / 'results.csv'}")
    print(f"Report:  {program_word('python')} -m hetnet.report {path_word(sweep_dir)} --out report")
    if stop.signal:
        print("Stopped. The same command carries the sweep on.")
        raise RunStopped(stop.signal)
    return rows[index::shards]


def _parse_shard(shard: str | None) -> tuple[int, int]:
    """I is taken modulo N, so job arrays may count from 0 or from 1."""
    match = re.fullmatch(r"(\d{1,9})/([1-9]\d{0,8})", "0/1" if shard is None else str(shard))
    if not match or int(match[1]) > int(match[2]):
        raise BadInputError(f"shard is {shard!r}, but must be I/N, with I from 0 to N - 1 or from 1 to N")
    return int(match[1]) % int(match[2]), int(match[2])


def _check(trial: Trial) -> None:
    """A user's own code is imported but not run: a crash in it must cost only its trial."""
    try:
        plan = plan_new(trial.config)
        config = plan.config
        if not (users_own(config) or names_code(config.env_name) or config.opponents):  # which may be another trial
            check_run(plan, None, {})
            return
        require_device(config.device)
        find_plugins(config, plan.untrusted)
        for callback in config.callbacks:
            find_plugin("callbacks", callback)
        if names_code(config.env_name) and "env_name" not in plan.untrusted:
            load(config.env_name)
    except BadInputError as error:
        raise BadInputError(f"in the trial {trial.label}: {error}") from None


def _schedule(results: SweepResults, folders: list[Path], slots: Slots, stop: StopRequest) -> None:
    results.write_hparams_columns()
    for folder in folders:
        results.write_hparams(folder)
    waiting = deque(folder for folder in folders if read_outcome(folder)["status"] != "done")
    print(f"{len(folders)} trials, {len(waiting)} to run", flush=True)
    running: list[RunningTrial] = []
    rows, stopping, drawn = results.write_table(), False, 0.0
    with Live(auto_refresh=False, transient=True) as live:
        try:
            while running or (waiting and not stop.signal):
                while waiting and not stop.signal and (slot := slots.take(results.trials[waiting[0]].config)):
                    folder = waiting.popleft()
                    running.append(RunningTrial(results.trials[folder], folder, slot))
                if stop.signal and not stopping:
                    stopping = True
                    for trial in running:
                        trial.stop()
                if time.monotonic() - drawn > 0.5:
                    live.update(live_table(rows, running), refresh=True)
                    drawn = time.monotonic()
                time.sleep(POLL_SECONDS)
                for trial in [trial for trial in running if trial.ended()]:
                    running.remove(trial)
                    slots.release(trial.slot)
                    outcome = trial.finish(stopping=bool(stop.signal))
                    results.write_hparams(trial.folder)
                    rows = results.write_table()
                    cause = f" ({outcome['cause']}; see {trial.folder / LOG})" if outcome.get("cause") else ""
                    print(f"{outcome['status']}: {trial.folder.name}, {outcome['seconds']} s{cause}", flush=True)
        finally:
            for trial in running:
                trial.finish(stopping=True)
