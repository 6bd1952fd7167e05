"""`run_sweep`: check every trial, tune each cell if there is a search, and run the final trials."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from hetnet.experiments.grid import Trial, blamed_on, read_sweep, trials_of
from hetnet.experiments.outcomes import read_outcome
from hetnet.experiments.scheduling import Slots, schedule
from hetnet.experiments.search_space import FIRST_SEED, Search, read_searches, require_metric
from hetnet.experiments.sweep_results import FinalTrials, Row
from hetnet.experiments.trial_folders import TrialFolders
from hetnet.experiments.tuning import CellTuning, Tuning, distinct_tunings
from hetnet.runs.assembly import find_plugins
from hetnet.runs.checks.environment import check_run
from hetnet.runs.resume import plan_new
from hetnet.runs.stopping import StopRequest
from hetnet.settings.plugins import KINDS, find_plugin, require_keywords, users_own
from hetnet.storage.folder import holds_run, lock_folder
from hetnet.system.commands import path_word, program_word
from hetnet.system.devices import require_device
from hetnet.system.errors import BadInputError, RunStopped, TrainingError
from hetnet.system.output import forgiving_output
from hetnet.system.resources import usable_cpus
from hetnet.system.user_code import keeping_folder, user_code
from hetnet_envs.registry import load, names_code
from hetnet_envs.team import Team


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
    Raises `TrainingError` at the end if every tuning trial of a row has failed.
    """
    if isinstance(per_gpu, bool) or not isinstance(per_gpu, int) or per_gpu < 1:
        raise BadInputError(f"per_gpu is {per_gpu!r}, but must be a whole number, at least 1")
    if run_dir is None and not dry_run:
        raise BadInputError("a sweep needs --run_dir, the folder for its trials")
    share = _parse_shard(shard)
    sweep_dir = Path(run_dir or ".").expanduser()
    if run_dir is not None and holds_run(sweep_dir):
        raise BadInputError(f"run_dir is {sweep_dir}, which holds a single run; give the sweep a folder of its own")
    cells, block = read_sweep(sweep)
    listed, searches = trials_of(cells), [] if block is None else read_searches(block, cells)
    folders = TrialFolders(sweep_dir)
    teams = {label: _check(trial) for label, trial in {trial.label: trial for trial in listed}.items()}
    for search in searches:
        for probe in search.probes():
            _check(probe)
        plain = search.cell.trial(FIRST_SEED, search.base)
        config = plan_new(plain.config).config
        team = teams[plain.label] if plain.label in teams else _check(plain)
        require_metric(search.metric.name, config, team, folders.provenance(config).files.values())
    if searches and not find_spec("optuna"):
        raise BadInputError("a search needs Optuna: pip install optuna")
    if dry_run:
        return _list(folders, listed, searches, share)

    def all_finals() -> FinalTrials:
        """Of all shards. With a search, those of the cells that have been tuned so far."""
        tuned = [trial for tuning in distinct_tunings(searches, folders) for trial in tuning.final_trials()]
        return FinalTrials(folders, tuned if searches else listed)

    with lock_folder(sweep_dir, f".lock_{share.start}_of_{share.step}"), StopRequest() as stop:
        slots = Slots(usable_cpus(), torch.cuda.device_count(), per_gpu)
        tunings = _tune(searches, folders, share, slots, stop) if searches else []
        chosen = [trial for tuning in tunings for trial in tuning.final_trials()] if searches else listed[share]
        finals, keys = all_finals(), {trial.key for trial in chosen}
        mine = [folder for folder, trial in finals.trials.items() if trial.key in keys]
        try:
            finals.begin(mine)
            print(f"{len(mine)} trials, {len(finals.to_run)} to run", flush=True)
            schedule(finals, slots, stop)
        finally:
            finals = all_finals()  # other shards may have tuned more cells by now
            rows = finals.rows()
            folders.settle(finals.trials, [name for tuning in tunings for name in tuning.earlier_searches])
    print(finals.closing_table(rows))
    print(f"Results: {sweep_dir / 'results.csv'}")
    print(f"Report:  {program_word('python')} -m hetnet.report {path_word(sweep_dir)} --out report")
    if stop.signal:
        print("Stopped. The same command carries the sweep on.")
        raise RunStopped(stop.signal)
    if untuned := [tuning.dir for tuning in tunings if tuning.best() is None]:
        raise TrainingError(f"every tuning trial failed in {', '.join(map(str, untuned))}; delete that to try again")
    return [row for trial, row in zip(finals.trials.values(), rows, strict=True) if trial.key in keys]


def _list(folders: TrialFolders, trials: list[Trial], searches: list[Search], shard: slice) -> list[Row]:
    """With a search, the rows show the final trials as they would be with no tuning."""
    finals = FinalTrials(folders, trials)
    for search in searches[shard]:
        plain = search.cell.trial(FIRST_SEED)
        print(f"{plain.title or plain.label}: {search.trials} tuning trials of {', '.join(search.space)}")
    for folder, trial in [] if searches else list(finals.trials.items())[shard]:
        print(f"{trial.title or trial.label}, seed={trial.config.seed}: {read_outcome(folder)['status']}")
    rows = finals.read_rows()[shard]
    if searches:
        rows = FinalTrials(folders, trials_of([search.cell for search in searches[shard]])).read_rows()
    print(f"{len(rows)} trials{' after the search' * bool(searches)}")
    return rows


def _tune(
    searches: list[Search], folders: TrialFolders, shard: slice, slots: Slots, stop: StopRequest
) -> list[CellTuning]:
    """Runs this shard's searches, and returns them."""
    cells = distinct_tunings(searches, folders)
    tuning = Tuning(cells[shard])
    print(f"Tuning: {len(tuning.rows())} trials, {len(tuning.folders)} to run", flush=True)
    schedule(tuning, slots, stop)
    for cell in cells[shard]:
        cell.write_best(folders.dir / ("best.yaml" if len(cells) == 1 else f"best_{cell.dir.name}.yaml"))
    return cells[shard]


def _parse_shard(shard: str | None) -> slice:
    """I is taken modulo N, so job arrays may count from 0 or from 1."""
    match = re.fullmatch(r"(\d{1,9})/([1-9]\d{0,8})", "0/1" if shard is None else str(shard))
    if not match or int(match[1]) > int(match[2]):
        raise BadInputError(f"shard is {shard!r}, but must be I/N, with I from 0 to N - 1 or from 1 to N")
    return slice(int(match[1]) % int(match[2]), None, int(match[2]))


def _check(trial: Trial) -> Team | None:
    """Returns the team, or None with a user's own code. That is only imported, so that a crash costs just one trial."""
    timeout = trial.config.worker_timeout
    with blamed_on(trial.varied), keeping_folder(), user_code("checking a trial", timeout, starting=True):
        plan = plan_new(trial.config)
        config = plan.config
        if not (users_own(config) or names_code(config.env_name) or config.opponents):  # an opponent may be a trial
            return check_run(plan, None, {}).team
        require_device(config.device)
        config.all_env_args()  # checks a built-in task's options
        plugins = find_plugins(config, plan.untrusted)
        for setting in KINDS:
            require_keywords(setting, getattr(plugins, setting), config)
        for callback in config.callbacks:
            find_plugin("callbacks", callback)
        if names_code(config.env_name) and "env_name" not in plan.untrusted:
            load(config.env_name)
    return None
