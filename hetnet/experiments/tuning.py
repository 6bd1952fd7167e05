"""Tuning each cell of a sweep on the same budget, and the final trials that follow from it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hetnet.experiments.grid import Trial, describe_settings
from hetnet.experiments.outcomes import read_outcome, update_outcome
from hetnet.experiments.scheduling import Work
from hetnet.experiments.search_space import FIRST_SEED, Search, value_in
from hetnet.experiments.spreadsheets import write_csv
from hetnet.experiments.trial_folders import TrialFolders
from hetnet.settings.config import Settings
from hetnet.settings.yaml_files import to_yaml
from hetnet.storage.board import find_metric, tagged
from hetnet.storage.experiment import digest
from hetnet.storage.files import write_whole
from hetnet.storage.folder import CONFIG, Line, read_metrics
from hetnet.storage.metrics import flat_metrics
from hetnet.system.errors import BadInputError

PARTS, FIRST_JUDGED = 10, 4  # a trial is compared with the others at each tenth of its steps, from the fourth
ENDED = ("done", "pruned", "failed")
SPARE = "spare"  # the status of a trial for which the space has no point left


class CellTuning:
    """One cell's search. Its trials are numbered folders, whose outcomes hold their points and scores."""

    def __init__(self, search: Search, folders: TrialFolders) -> None:
        self.search, self.plain = search, search.cell.trial(FIRST_SEED)
        # Without the number of trials, so that a search can be extended.
        described = {"cell": self.plain.key, "space": search.space, "metric": search.metric, "base": search.base}
        self.key, home = digest(described)[:8], folders.dir / "search"
        earlier = sorted(home.glob(f"*_{self.key}"))  # its label may have been another
        found = next((folder for folder in earlier if self._is_held_in(folder, folders)), None)
        version = f"_v{folders.experiment(self.plain).trial_key()[:6]}" if earlier else ""
        self.dir = found or home / f"{self.plain.words}{version}_{self.key}"
        self.earlier_searches = [_name_of(folder) for folder in earlier if folder != self.dir]
        self.folders = [self.dir / f"trial_{number:03d}" for number in range(search.trials)]
        self.ended = {folder: outcome for folder in self.folders if _has_ended(outcome := read_outcome(folder))}

    def _is_held_in(self, search_dir: Path, folders: TrialFolders) -> bool:
        """Judged by the first of its trials that began to train."""
        for config in sorted(search_dir.glob(f"trial_*/{CONFIG}"))[:1]:
            number = int(config.parent.name.removeprefix("trial_"))
            return folders.holds(config.parent, self._trial_at(number, read_outcome(config.parent)["point"]))
        return True

    def trial(self, folder: Path) -> Trial | None:
        """The folder's trial, at a new point unless it was interrupted. None if every point has been tried."""
        number = self.folders.index(folder)
        if (point := read_outcome(folder).get("point")) is None:
            point = self._new_point(number)
            folder.mkdir(parents=True, exist_ok=True)
            if point is None:
                self.ended[folder] = update_outcome(folder, point=None, status=SPARE, tuning_steps=0)
                return None
            update_outcome(folder, point=point)
        return self._trial_at(number, point)

    def _trial_at(self, number: int, point: dict[str, Any]) -> Trial:
        return self.search.cell.trial(FIRST_SEED + number, self.search.base | self._settings(point))

    def _new_point(self, number: int) -> dict[str, Any] | None:
        from hetnet.experiments import studies  # late, since Optuna is optional

        if any(outcome["status"] == SPARE for outcome in self.ended.values()):
            return None
        outcomes = [self.ended.get(folder) or read_outcome(folder) for folder in self.folders]
        tried = [self._settings(outcome["point"]) for outcome in outcomes if outcome.get("point")]
        seed = int(digest([self.key, self.search.cell.seeds[0], number])[:8], 16)
        points = studies.suggestions(self.search, self.ended.values(), seed, {} if number else self._own_point())
        return next((point for point in points if self._settings(point) not in tried), None)

    def curve(self, folder: Path, total_steps: int) -> dict[int, float]:
        """The score in training, at each part of the run that is judged."""
        curve: dict[int, float] = {}
        for line in read_metrics(folder):
            with suppress(KeyError):
                value = find_metric(line, self.search.metric.name)
                if value is not None and FIRST_JUDGED <= (part := PARTS * line["env_steps"] // total_steps) < PARTS:
                    curve.setdefault(part, self.search.metric.sign * value)
        return curve

    def conclude(self, folder: Path) -> None:
        """Score a trial whose process has ended."""
        outcome, lines, fields = read_outcome(folder), read_metrics(folder), dict[str, Any]()
        if outcome["status"] not in ENDED:
            return
        if outcome["status"] == "done":
            value = self._final_value(outcome["evaluation"], lines[-1] if lines else {})
            missing = {"status": "failed", "cause": f"it has no value for {self.search.metric.name}"}
            fields = missing if value is None else {"score": self.search.metric.sign * value}
        if lines and (trial := self.trial(folder)):
            fields["curve"] = list(self.curve(folder, trial.config.total_steps).items())
        self.ended[folder] = update_outcome(folder, **fields, tuning_steps=lines[-1]["env_steps"] if lines else 0)
        tried = [other for other in self.folders if self.ended.get(other, {}).get("point")]
        write_csv(self.dir / "trials.csv", list(map(self._row, tried)))

    def best(self) -> Settings | None:
        """The best trial's settings. None until all trials have ended, or if all have failed."""
        scored = [outcome for folder in self.folders if "score" in (outcome := self.ended.get(folder, {}))]
        if len(self.ended) < len(self.folders) or not scored:
            return None
        return self._settings(max(scored, key=lambda outcome: outcome["score"])["point"])

    def final_trials(self) -> list[Trial]:
        if (best := self.best()) is None:
            return []
        steps = self.search.cell.trial(FIRST_SEED, self.search.base).config.total_steps
        tuning = {"trials": self.search.trials, "steps_each": steps, "best": best, "search": _name_of(self.dir)}
        return [self.search.cell.trial(seed, best)._replace(tuning=tuning) for seed in self.search.cell.seeds]

    def write_best(self, path: Path) -> None:
        if (best := self.best()) is not None:
            config = self.search.cell.trial(0, best).config
            # Under sync, the number of workers leaves the experiment as it is, unless it sets the size of a batch.
            any_workers = config.strategy == "sync" and not config.batch_size and "nprocesses" not in best
            left_out = ("seed", "nprocesses") if any_workers else ("seed",)
            settings = {name: value for name, value in config.given().items() if name not in left_out}
            write_whole(path, to_yaml(settings).encode())
            print(f"Best for {self.plain.title or self.plain.label}: {describe_settings(best)} ({path})", flush=True)

    def _own_point(self) -> dict[str, Any]:
        """The first trial tries the cell as it stands, as far as that lies within the space."""
        point: dict[str, Any] = {}
        for name, dimension in self.search.space.items():
            value = value_in(self.plain.config, name)
            if isinstance(dimension, list):
                point |= {name: dimension.index(value)} if value in dimension else {}
            elif type(value) in (int, float) and dimension.low <= value <= dimension.high:
                point[name] = value
        return point

    def _settings(self, point: dict[str, Any]) -> Settings:
        settings = {}
        for name, dimension in self.search.space.items():
            value = point[name]
            if isinstance(dimension, list):
                value = dimension[value]
            elif not dimension.whole:  # three digits are all that a search can tell, and all that people want to read
                value = min(max(float(f"{value:.3g}"), dimension.low), dimension.high)
            settings[name] = value
        return settings

    def _final_value(self, evaluation: Line, last_line: Line) -> float | None:
        """The search's metric in the closing evaluation, or else in the last epoch."""
        name = self.search.metric.name
        for line in ({"eval": evaluation}, last_line):
            with suppress(KeyError):
                return find_metric(line, name)
        known = ", ".join(dict.fromkeys([*flat_metrics(evaluation), *tagged(last_line)]))
        raise BadInputError(f"the search's metric is {name}, but a trial's metrics are {known}")

    def _row(self, folder: Path) -> dict[str, Any]:
        outcome, (metric, sign) = self.ended[folder], self.search.metric
        row = {"trial": folder.name, **self._settings(outcome["point"])}
        row[metric] = sign * outcome["score"] if "score" in outcome else None
        return row | {name: outcome.get(name) for name in ("status", "tuning_steps", "seconds", "cause")}


def distinct_tunings(searches: list[Search], folders: TrialFolders) -> list[CellTuning]:
    """Read afresh from the folders. Rows that differ only in their seeds are tuned once."""
    by_key: dict[str, Search] = {}
    for search in searches:
        key = CellTuning(search, folders).key
        seeds = [*(by_key[key].cell.seeds if key in by_key else ()), *search.cell.seeds]
        by_key[key] = search._replace(cell=search.cell._replace(seeds=seeds))
    return [CellTuning(search, folders) for search in by_key.values()]


def _name_of(search_dir: Path) -> str:
    """Its key, after its version if an edit has made it start again."""
    found = re.search(r"(v[0-9a-f]{6}_)?[0-9a-f]+$", search_dir.name)
    return found[0] if found else ""


def _has_ended(outcome: dict[str, Any]) -> bool:
    """False until it has been scored too. A trial that was not starts again, and finds its training done."""
    return outcome["status"] in (*ENDED, SPARE) and "tuning_steps" in outcome


class Tuning(Work):
    """The cells take turns, so that each trial can learn from all earlier ones of its cell."""

    def __init__(self, cells: list[CellTuning]) -> None:
        self._cells = {folder: cell for cell in cells for folder in cell.folders}
        turns = (folder for folders in zip(*(cell.folders for cell in cells), strict=True) for folder in folders)
        self.folders = [folder for folder in turns if folder not in self._cells[folder].ended]
        self._judged: dict[Path, int] = {}

    def waiting(self) -> Iterator[tuple[Path, Trial]]:
        for folder in self.folders:
            try:
                trial = self._cells[folder].trial(folder)
            except BadInputError as error:  # values that are each fine may not go together
                update_outcome(folder, status="failed", cause=str(error))
                self.ended(folder)
                print(f"failed: {self.name(folder)} ({error})", flush=True)
            else:
                if trial:
                    yield folder, trial

    def is_hopeless(self, folder: Path, trial: Trial) -> bool:
        from hetnet.experiments import studies

        cell = self._cells[folder]
        curve = cell.curve(folder, trial.config.total_steps) if cell.search.prune else {}
        if len(curve) == self._judged.get(folder, 0):
            return False
        self._judged[folder] = len(curve)
        return studies.is_hopeless(cell.search, cell.ended.values(), curve)

    def ended(self, folder: Path) -> None:
        self._cells[folder].conclude(folder)

    def name(self, folder: Path) -> str:
        return f"{folder.parent.name}/{folder.name}"

    def rows(self) -> list[dict[str, Any]]:
        outcomes = {folder: cell.ended.get(folder, {"status": "waiting"}) for folder, cell in self._cells.items()}
        return [{"trial": self.name(folder)} | outcome for folder, outcome in outcomes.items()]
