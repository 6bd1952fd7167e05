"""Which folder of a sweep holds which trial. A folder is reused only if it holds the same experiment."""

from collections.abc import Collection, Mapping
from pathlib import Path

from hetnet.experiments.grid import Trial
from hetnet.experiments.outcomes import is_trial, read_outcome, update_outcome
from hetnet.runs.resume import plan_new
from hetnet.settings.config import Config
from hetnet.settings.defaults import PPO_NAMES
from hetnet.settings.plugins import KINDS, LISTED
from hetnet.storage.experiment import Experiment, Source, fingerprint
from hetnet.storage.folder import CONFIG, read_settings
from hetnet.storage.provenance import Provenance, read_source
from hetnet.system.errors import BadInputError, warn


class TrialFolders:
    """For one launch of a sweep: the user's code is read once, and a trial keeps the folder that it was given."""

    def __init__(self, sweep_dir: Path) -> None:
        self.dir = sweep_dir
        self._existing: dict[str, list[Path]] = {}
        for folder in filter(is_trial, sorted(sweep_dir.glob("*"))):
            self._existing.setdefault(_key_of(folder), []).append(folder)
        self._chosen: dict[str, Path] = {}
        self._provenances: dict[str, Provenance] = {}

    def of(self, trial: Trial) -> Path:
        if trial.key not in self._chosen:
            taken = self._existing.get(trial.key, [])
            found = next((folder for folder in [*taken, *self._named_like(trial)] if self.holds(folder, trial)), None)
            version = f"_{self.experiment(trial).trial_key()[:6]}" if taken else ""
            self._chosen[trial.key] = found or self.dir / f"{trial.words}_seed{trial.config.seed}{version}_{trial.key}"
        return self._chosen[trial.key]

    def _named_like(self, trial: Trial) -> list[Path]:
        """Folders from formats 1 and 2, which hashed reference flags and saved settings files into other keys."""
        if not trial.config.given().keys() & {"reference", "recurrent", "saved"}:
            return []
        alike = sorted(path.parent for path in self.dir.glob(f"{trial.words}_seed{trial.config.seed}_*/{CONFIG}"))
        return [folder for folder in alike if read_source(folder) is None and folder not in self._chosen.values()]

    def provenance(self, config: Config) -> Provenance:
        named = fingerprint(config.model_dump(include={"env_name", "opponents", "load", *KINDS, *LISTED}))
        if named not in self._provenances:
            self._provenances[named] = Provenance(config)
        return self._provenances[named]

    def experiment(self, trial: Trial, saved: Config | None = None) -> Experiment:
        """A trial that is `saved` in format 1 or 2 keeps the defaults that PPO had then."""
        config = plan_new(trial.config).config
        if saved and saved.free_means and config.tuning.is_ppo:
            config = config.model_copy(update=saved.model_dump(include=PPO_NAMES.difference(trial.config.given())))
        return Experiment.of(config, self.provenance(config).source)

    def holds(self, folder: Path, trial: Trial) -> bool:
        """Whether the folder can serve this trial: it holds the same experiment, or no training has begun in it."""
        if not (folder / CONFIG).exists():
            return True
        try:
            config = Config(**read_settings(folder))
            held = Experiment.of(config, read_source(folder) or self._dated_source(folder, config))
        except BadInputError:
            return False
        return held.trial_key() == self.experiment(trial, config).trial_key()

    def _dated_source(self, folder: Path, config: Config) -> Source:
        """Formats 1 and 2 have no hash. If the code is older than the trial, assume that the trial ran it."""
        present = self.provenance(config)
        unchanged = max(present.task.changed_at, present.learner.changed_at) <= (folder / CONFIG).stat().st_mtime
        return present.source if unchanged else Source()

    def settle(self, trials: Mapping[Path, Trial], earlier_searches: Collection[str]) -> None:
        """Mark the folders that these trials have replaced, so that reports leave them out."""
        for folder, trial in trials.items():
            if (folder / CONFIG).exists() and not self.holds(folder, trial):
                warn(f"your code changed while the sweep ran, and {folder} has the new; run the sweep again")
            elif (folder / CONFIG).exists() and read_source(folder) is None:
                self.provenance(plan_new(trial.config).config).write(folder)
                update_outcome(folder, key=trial.key)
        keys = {trial.key for trial in trials.values()}
        for folder in (folder for folders in self._existing.values() for folder in folders):
            outcome = read_outcome(folder)
            search = (outcome.get("tuning") or {}).get("search")
            is_asked_for = _key_of(folder) in keys or search in earlier_searches
            if is_asked_for and (folder not in trials) != outcome.get("replaced", False):
                update_outcome(folder, replaced=folder not in trials)


def _key_of(folder: Path) -> str:
    return str(read_outcome(folder).get("key", folder.name.rpartition("_")[2]))
