"""Keeping the slots full until some work is done."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.live import Live
from rich.table import Table
from rich.text import Text

from hetnet.experiments.grid import Trial
from hetnet.experiments.outcomes import LOG
from hetnet.experiments.running import RunningTrial
from hetnet.experiments.slots import Slots
from hetnet.runs.stopping import StopRequest

POLL_SECONDS, WATCH_SECONDS = 0.05, 0.5


class Work(ABC):
    @abstractmethod
    def waiting(self) -> Iterator[tuple[Path, Trial]]:
        """Each is asked for only when a slot may be free, so it can depend on those that have ended."""

    @abstractmethod
    def ended(self, folder: Path) -> None:
        """Its outcome has been written."""

    @abstractmethod
    def rows(self) -> list[dict[str, Any]]:
        """Each trial's name as `trial`, and its outcome."""

    def is_hopeless(self, folder: Path, trial: Trial) -> bool:
        return False

    def name(self, folder: Path) -> str:
        return folder.name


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
                        trial.stop()
                hopeless = []
                if time.monotonic() - watched > WATCH_SECONDS:
                    live.update(_live_table(rows, {work.name(it.folder): it for it in running}), refresh=True)
                    hopeless = [it for it in running if work.is_hopeless(it.folder, it.trial)]
                    watched = time.monotonic()
                for trial in [it for it in running if it.ended() or it in hopeless]:
                    running.remove(trial)
                    slots.release(trial.slot)
                    outcome = trial.finish(stopping=bool(stop.signal), pruned=not trial.ended())
                    work.ended(trial.folder)
                    cause = f" ({outcome['cause']}; see {trial.folder / LOG})" if outcome.get("cause") else ""
                    print(f"{outcome['status']}: {work.name(trial.folder)}, {outcome['seconds']} s{cause}", flush=True)
                    rows, freed = work.rows(), True
                while (
                    freed and not stop.signal and slots.may_be_free() and (upcoming := upcoming or next(waiting, None))
                ):
                    if not (slot := slots.take(upcoming[1].config)):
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
