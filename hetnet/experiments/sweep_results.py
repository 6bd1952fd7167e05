"""A sweep's results: `results.csv`, TensorBoard's HParams view, and the tables in the terminal."""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from filelock import FileLock
from tabulate import tabulate
from tensorboard.plugins.hparams import summary_v2 as hparams

from hetnet.evaluation.intervals import describe_bounds, episode_estimate, mean_estimate
from hetnet.experiments.collecting import headline_metric
from hetnet.experiments.grid import Trial, as_text
from hetnet.experiments.outcomes import read_outcome, update_outcome
from hetnet.experiments.scheduling import Work
from hetnet.experiments.spreadsheets import write_csv
from hetnet.experiments.trial_folders import TrialFolders
from hetnet.storage.board import EventFile
from hetnet.storage.metrics import flat_metrics, under

Row = dict[str, Any]
_SHOWN = ("episode_steps", "success_rate", "agent_return", "team_return", "bits_per_agent_step")


class FinalTrials(Work):
    """The trials that a report is made of, by their folders."""

    def __init__(self, folders: TrialFolders, trials: list[Trial]) -> None:
        self.dir, self.trials = folders.dir, {folders.of(trial): trial for trial in trials}
        self.names = list(dict.fromkeys(name for trial in trials for name in trial.varied))
        infos = dict.fromkeys(f"info/{name}" for trial in trials for name in trial.config.reductions)
        self._shown = [*_SHOWN, *infos]
        self._labelled = any(trial.title for trial in trials)
        self._done: dict[Path, Row] = {}
        self.to_run: list[Path] = []

    def read_rows(self) -> list[Row]:
        """Read from the trials' folders, since other shards write there too."""
        return [self._done.get(folder) or self._row(folder) for folder in self.trials]

    def _row(self, folder: Path) -> Row:
        trial, outcome = self.trials[folder], read_outcome(folder)
        resolved = trial.config.saved() | trial.config.env_args
        row = {
            "trial": folder.name,
            **({"label": trial.title} if self._labelled else {}),
            **{name: trial.varied.get(name, resolved.get(name.replace("-", "_"))) for name in self.names},
            **(trial.tuning["best"] if trial.tuning else {}),
            "seed": trial.config.seed,
            **{name: outcome.get(name) for name in ("status", "slot", "device", "seconds", "cause")},
            **flat_metrics(outcome.get("evaluation", {})),
        }
        if outcome["status"] == "done" and "seconds" in outcome:
            self._done[folder] = row
        return row

    def rows(self) -> list[Row]:
        """Also writes them to `results.csv`."""
        with FileLock(self.dir / ".results.lock"):  # or a slower shard could write older rows over newer ones
            rows = self.read_rows()
            if rows:  # a search that was stopped has none yet
                write_csv(self.dir / "results.csv", rows)
        return rows

    def begin(self, folders: list[Path]) -> None:
        """Queue those of this shard's `folders` that are not done."""
        columns = hparams.hparams_config_pb(
            [hparams.HParam(name) for name in (*self.names, "seed")],
            [hparams.Metric(f"final/{name}") for name in self._shown],
        )
        with FileLock(self.dir / ".results.lock"), closing(EventFile(self.dir, "hparams")) as events:
            events.add_summary(columns, 0, time.time())
        self.to_run = [folder for folder in folders if read_outcome(folder)["status"] != "done"]
        for folder in set(folders).difference(self.to_run):
            update_outcome(folder, **self.trials[folder].described)  # a label may have changed
            self.ended(folder)

    def waiting(self) -> Iterator[tuple[Path, Trial]]:
        return ((folder, self.trials[folder]) for folder in self.to_run)

    def ended(self, folder: Path) -> None:
        """Write its entry in the HParams view."""
        row, trial = self._row(folder), self.trials[folder]
        if row["status"] != "done":
            return
        values = {name: row[name] for name in (*self.names, "seed")}
        values = {name: value if isinstance(value, int | float) else as_text(value) for name, value in values.items()}
        with closing(EventFile(folder, "hparams")) as events:
            events.add_summary(hparams.hparams_pb(values, trial_id=folder.name), 0, time.time())
            scalars = {f"final/{name}": row[name] for name in self._shown if row.get(name) is not None}
            events.add_scalars(scalars, trial.config.total_steps, time.time())

    def closing_table(self, rows: list[Row]) -> str:
        """A line for each cell of the sweep, over its seeds."""
        groups: dict[str, list[Row]] = {}
        for trial, row in zip(self.trials.values(), rows, strict=True):
            groups.setdefault(trial.label, []).append(row)
        table = [["settings", "done", "metric", "best", "median", "episodes", "95% interval"]]
        done_rows = [row for row in rows if row["status"] == "done"]
        task_of = {folder.name: trial.config.env_name for folder, trial in self.trials.items()}
        for label, members in groups.items():
            task = task_of[members[0]["trial"]]
            metric = headline_metric(task, [row for row in done_rows if task_of[row["trial"]] == task])
            scored = [row for row in members if row.get(metric) is not None]
            cells = _score_cells(scored, metric) if scored else ["-"] * 5
            table.append([members[0].get("label") or label, f"{len(scored)}/{len(members)}", *cells])
            if theirs := [under("baseline/", row) for row in scored if row.get(f"baseline/{metric}") is not None]:
                table.append(["  its baseline", "", *_score_cells(theirs, metric)])
        return tabulate(table, "firstrow", "plain", disable_numparse=True)


def _score_cells(rows: list[Row], metric: str) -> list[str]:
    """The interval of the mean is over seeds, or over episodes if there is only one seed."""
    values, episodes = [row[metric] for row in rows], min(row["episodes"] for row in rows)
    best = min(values) if metric == "episode_steps" else max(values)
    mean = mean_estimate(values) if len(rows) > 1 else episode_estimate(rows[0], metric, episodes)
    return [metric, f"{best:.4g}", f"{statistics.median(values):.4g}", str(episodes), describe_bounds(mean) or "-"]
