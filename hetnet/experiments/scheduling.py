"""Running each trial as a process once it has a slot: a share of the cores, or a place on a GPU."""

import itertools
import os
import signal
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rich.live import Live
from rich.table import Table
from rich.text import Text

from hetnet.experiments.grid import Trial
from hetnet.experiments.outcomes import LOG, SETTINGS, read_outcome, update_outcome
from hetnet.runs.stopping import StopRequest
from hetnet.settings.config import Config
from hetnet.settings.yaml_files import to_yaml
from hetnet.storage.files import write_whole

POLL_SECONDS, WATCH_SECONDS = 0.05, 0.5


class Work(ABC):
    @abstractmethod
    def waiting(self) -> Iterator[tuple[Path, Trial]]:
        """The trials to run. Each is drawn only when a slot may be free, so it can depend on earlier results."""

    @abstractmethod
    def ended(self, folder: Path) -> None:
        """Called once a trial's outcome has been written."""

    @abstractmethod
    def rows(self) -> list[dict[str, Any]]:
        """Each trial's name as `trial`, and its outcome."""

    def is_hopeless(self, folder: Path, trial: Trial) -> bool:
        return False

    def name(self, folder: Path) -> str:
        return folder.name


class Slot(NamedTuple):
    number: int
    device: str
    cores: int


class Slots:
    def __init__(self, cores: int, gpus: int, per_gpu: int) -> None:
        self._cores, self._gpus, self._per_gpu = cores, gpus, per_gpu
        self._taken: list[Slot] = []

    def take(self, config: Config) -> Slot | None:
        """None if the trial must wait. One that wants more than all the cores runs alone."""
        if config.device == "cpu":
            device, cores = "cpu", min(config.nprocesses, self._cores)
            if sum(slot.cores for slot in self._taken) + cores > self._cores:
                return None
        else:
            allowed = [f"cuda:{index}" for index in range(self._gpus)] if config.device == "cuda" else [config.device]
            device, cores = min(allowed, key=self._load), 0
            if self._load(device) >= self._per_gpu:
                return None
        number = next(number for number in itertools.count() if all(slot.number != number for slot in self._taken))
        self._taken.append(Slot(number, device, cores))
        return self._taken[-1]

    def may_be_free(self) -> bool:
        """False while trials on the CPU have all its cores."""
        return sum(slot.cores for slot in self._taken) < self._cores or self._gpus > 0

    def release(self, slot: Slot) -> None:
        self._taken.remove(slot)

    def _load(self, device: str) -> int:
        return sum(slot.device == device for slot in self._taken)


class RunningTrial:
    def __init__(self, trial: Trial, folder: Path, slot: Slot) -> None:
        self.trial, self.folder, self.slot = trial, folder, slot
        folder.mkdir(exist_ok=True)
        write_whole(folder / SETTINGS, to_yaml(trial.config.given() | {"device": slot.device}).encode())
        self._earlier_seconds = read_outcome(folder).get("seconds", 0.0)
        update_outcome(folder, status="unfinished", slot=slot.number, device=slot.device, cause=None, **trial.described)
        self._began = time.monotonic()
        # A trial is one machine's job even under torchrun, and finds whatever modules the caller can.
        environment = {name: value for name, value in os.environ.items() if name not in ("RANK", "LOCAL_WORLD_SIZE")}
        environment |= {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": "1"}
        with (folder / LOG).open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                [sys.executable, "-m", "hetnet.experiments.trial", str(folder.absolute())],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,  # Ctrl-C reaches it once, through the sweep
            )

    @property
    def seconds(self) -> float:
        return float(self._earlier_seconds + time.monotonic() - self._began)

    def finish(self, stopping: bool, pruned: bool = False) -> dict[str, Any]:
        """Record how it ended; if it has not, end it now."""
        self.process.kill()
        self.process.communicate()
        fields: dict[str, Any] = {"seconds": round(self.seconds, 1)}
        if read_outcome(self.folder)["status"] != "done" and not stopping:
            fields |= {"status": "pruned"} if pruned else {"status": "failed", "cause": self._cause()}
        return update_outcome(self.folder, **fields)

    def _cause(self) -> str:
        code = self.process.returncode
        if code < 0 or code - 128 in signal.valid_signals():
            return f"ended by a signal: {signal.strsignal(-code if code < 0 else code - 128)} ({abs(code) % 128})"
        lines = (self.folder / LOG).read_bytes()[self._log_start :].decode(errors="replace").strip().splitlines()
        return f"exit status {code}: {lines[-1][:300]}" if lines else f"exit status {code}"


def schedule(work: Work, slots: Slots, stop: StopRequest) -> None:
    waiting, upcoming, running = work.waiting(), None, list[RunningTrial]()
    rows, stopping, watched = work.rows(), False, 0.0
    with Live(auto_refresh=False, transient=True) as live:
        try:
            while True:
                freed = not running
                if stop.signal and not stopping:
                    stopping = True
                    for trial in running:
                        trial.process.terminate()  # it saves and exits
                hopeless = []
                if time.monotonic() - watched > WATCH_SECONDS:
                    live.update(_live_table(rows, {work.name(job.folder): job for job in running}), refresh=True)
                    hopeless = [job for job in running if work.is_hopeless(job.folder, job.trial)]
                    watched = time.monotonic()
                for trial in [job for job in running if job.process.poll() is not None or job in hopeless]:
                    running.remove(trial)
                    slots.release(trial.slot)
                    outcome = trial.finish(stopping=bool(stop.signal), pruned=trial.process.poll() is None)
                    work.ended(trial.folder)
                    cause = f" ({outcome['cause']}; see {trial.folder / LOG})" if outcome.get("cause") else ""
                    print(f"{outcome['status']}: {work.name(trial.folder)}, {outcome['seconds']} s{cause}", flush=True)
                    rows, freed = work.rows(), True
                while freed and not stop.signal and slots.may_be_free():
                    upcoming = upcoming or next(waiting, None)
                    if not (upcoming and (slot := slots.take(upcoming[1].config))):
                        break
                    running.append(RunningTrial(upcoming[1], upcoming[0], slot))
                    upcoming = None
                if not running:
                    return
                time.sleep(POLL_SECONDS)
        finally:
            for trial in running:
                trial.finish(stopping=True)


def _live_table(rows: list[dict[str, Any]], active: dict[str, RunningTrial]) -> Table:
    counts = Counter("running" if row["trial"] in active else row["status"] for row in rows)
    caption = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    table = Table("trial", "status", "slot", "device", "seconds", caption=caption, caption_justify="left", box=None)
    for name, trial in active.items():
        table.add_row(Text(name), "running", str(trial.slot.number), trial.slot.device, f"{trial.seconds:.0f}")
    for status, colour in (("failed", "red"), ("done", "green")):
        for row in [row for row in rows if row["status"] == status and row["trial"] not in active][-6:]:
            cells = (str(row.get(name, "")) for name in ("slot", "device", "seconds"))
            table.add_row(Text(row["trial"]), Text(status, colour), *cells)
    return table
