"""A sweep's results: `results.csv`, TensorBoard's HParams view, and the tables in the terminal."""

import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from filelock import FileLock
from rich.table import Table
from rich.text import Text
from tensorboard.plugins.hparams import summary_v2 as hparams

from hetnet.evaluation.intervals import margin
from hetnet.experiments.grid import Trial, as_text
from hetnet.experiments.outcomes import read_outcome, update_outcome
from hetnet.experiments.scheduling import Work
from hetnet.experiments.spreadsheets import write_csv
from hetnet.experiments.statistics import headline_metric, mean_estimate, share_estimate
from hetnet.storage.board import EventFile
from hetnet.storage.metrics import flat_metrics

Row = dict[str, Any]
_SHOWN = ("episode_steps", "success_rate", "agent_return", "team_return", "bits_per_agent_step")


class SweepResults:
    def __init__(self, sweep_dir: Path, trials: Mapping[Path, Trial]) -> None:
        self.dir, self.trials = sweep_dir, trials
        self.names = list(dict.fromkeys(name for trial in trials.values() for name in trial.varied))
        infos = dict.fromkeys(f"info/{name}" for trial in trials.values() for name in trial.config.info_metrics)
        self._shown = [*_SHOWN, *infos]
        self._labelled = any(trial.title for trial in trials.values())
        self._done: dict[Path, Row] = {}

    def rows(self) -> list[Row]:
        """Read from the trials' folders, since other shards write there too."""
        return [self._done.get(folder) or self._row(folder) for folder in self.trials]

    def _settings(self, trial: Trial) -> Row:
        resolved = trial.config.saved() | trial.config.env_args
        return {name: trial.varied.get(name, resolved.get(name.replace("-", "_"))) for name in self.names}

    def _row(self, folder: Path) -> Row:
        trial, outcome = self.trials[folder], read_outcome(folder)
        row = {
            "trial": folder.name,
            **({"label": trial.title} if self._labelled else {}),
            **self._settings(trial),
            **(trial.tuning["best"] if trial.tuning else {}),
            "seed": trial.config.seed,
            **{name: outcome.get(name) for name in ("status", "slot", "device", "seconds", "cause")},
            **flat_metrics(outcome.get("evaluation", {})),
        }
        if outcome["status"] == "done" and "seconds" in outcome:
            self._done[folder] = row
        return row

    def write_table(self) -> list[Row]:
        with FileLock(self.dir / ".results.lock"):  # or a slower shard could write older rows over newer ones
            rows = self.rows()
            if rows:  # a search that was stopped has none yet
                write_csv(self.dir / "results.csv", rows)
        return rows

    def write_hparams_columns(self) -> None:
        columns = hparams.hparams_config_pb(
            [hparams.HParam(name) for name in (*self.names, "seed")],
            [hparams.Metric(f"final/{name}") for name in self._shown],
        )
        with FileLock(self.dir / ".results.lock"), closing(EventFile(self.dir, "hparams")) as events:
            events.add_summary(columns, 0, time.time())

    def write_hparams(self, folder: Path) -> None:
        row, trial = self._row(folder), self.trials[folder]
        if row["status"] != "done":
            return
        values = {name: row[name] for name in (*self.names, "seed")}
        values = {name: value if isinstance(value, int | float) else as_text(value) for name, value in values.items()}
        with closing(EventFile(folder, "hparams")) as events:
            events.add_summary(hparams.hparams_pb(values, trial_id=folder.name), 0, time.time())
            scalars = {f"final/{name}": row[name] for name in self._shown if row.get(name) is not None}
            events.add_scalars(scalars, trial.config.total_steps, time.time())

    def closing_table(self, rows: list[Row]) -> Table:
        groups: dict[str, list[Row]] = {}
        for trial, row in zip(self.trials.values(), rows, strict=True):
            groups.setdefault(trial.label, []).append(row)
        table = Table("settings", "done", "metric", "best", "median", "episodes", "95% interval", box=None)
        table.columns[0].overflow = "fold"
        done_rows = [row for row in rows if row["status"] == "done"]
        task_of = {folder.name: trial.config.env_name for folder, trial in self.trials.items()}
        for label, members in groups.items():
            task = task_of[members[0]["trial"]]
            metric = headline_metric(task, [row for row in done_rows if task_of[row["trial"]] == task])
            values = [row[metric] for row in members if row.get(metric) is not None]
            cells = ["-"] * 5
            if values:
                best = min(values) if metric == "episode_steps" else max(values)
                cells = [
                    metric,
                    f"{best:.4g}",
                    f"{statistics.median(values):.4g}",
                    *_certainty(members, metric),
                ]
            table.add_row(Text(members[0].get("label") or label), f"{len(values)}/{len(members)}", *cells)
        return table


def _certainty(rows: list[Row], metric: str) -> list[str]:
    """The fewest episodes behind a seed, and the mean's interval: over seeds, or over the episodes of the only one."""
    scored = [row for row in rows if row.get(metric) is not None]
    episodes = min(row["episodes"] for row in scored)
    mean, low, high = mean_estimate([row[metric] for row in scored])
    if low is None and metric == "success_rate":
        _, low, high = share_estimate(round(mean * episodes), episodes)
    elif low is None and (sem := scored[0].get(f"{metric}_sem")) is not None:
        low, high = mean - margin(sem, episodes), mean + margin(sem, episodes)
    return [str(episodes), "-" if low is None else f"{low:.4g} to {high:.4g}"]


class Finals(Work):
    """The trials that the report is made of."""

    def __init__(self, results: SweepResults, folders: list[Path]) -> None:
        self._results, self.folders = results, [it for it in folders if read_outcome(it)["status"] != "done"]
        results.write_hparams_columns()
        for folder in set(folders).difference(self.folders):
            update_outcome(folder, **results.trials[folder].described)  # a label may have changed
            results.write_hparams(folder)

    def waiting(self) -> Iterator[tuple[Path, Trial]]:
        return ((folder, self._results.trials[folder]) for folder in self.folders)

    def ended(self, folder: Path) -> None:
        self._results.write_hparams(folder)

    def rows(self) -> list[Row]:
        return self._results.write_table()
