"""A run's folder: who may write it, its settings and its metrics. Nothing here loads torch."""

import json
import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hetnet.settings.config import GIVEN, Config
from hetnet.settings.upgrade import upgrade_settings
from hetnet.settings.yaml_files import read_mapping, to_yaml
from hetnet.storage.board import EventFile, opening_summaries
from hetnet.storage.files import PARTIAL, write_whole
from hetnet.storage.provenance import Provenance
from hetnet.storage.wandb_mirror import WandbMirror
from hetnet.system.errors import BadInputError, UnsavedError, why_not_written

CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
DROPPED = "metrics_dropped.jsonl"
Line = dict[str, Any]


def holds_run(path: Path) -> bool:
    return any((path / name).exists() for name in (CONFIG, METRICS, "checkpoints"))


def new_run_dir(config: Config) -> Path:
    """A fresh folder under `runs/`."""
    stem = re.sub(r"[^\w.]+", "_", f"{config.env_name}_{config.model}")[:80] + time.strftime("_%Y%m%d_%H%M%S")
    path, attempt = Path("runs", stem), 1
    while True:
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            if not path.parent.is_dir():
                raise BadInputError("runs is a file here, so no run folder can go in it; give --run_dir") from None
            attempt += 1
            path = path.with_name(f"{stem}_{attempt}")
        except OSError as error:
            raise BadInputError(f"cannot make {path}: {why_not_written(error)}; give --run_dir") from None
        else:
            return path


def read_settings(run_dir: Path) -> dict[str, Any]:
    settings = read_mapping(run_dir / CONFIG, any_size=True)
    return upgrade_settings({name: value for name, value in settings.items() if name != GIVEN})


def latest_with_episodes(lines: list[Line]) -> Line:
    """The last line in which some episode ended, or else the last line."""
    return next((line for line in reversed(lines) if line.get("episodes")), lines[-1])


def read_metrics(run_dir: Path) -> list[Line]:
    """Every whole line: a kill can leave half of the last."""
    lines = []
    path = run_dir / METRICS
    for text in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):
            lines.append(json.loads(text))
    return lines


def strict(value: Any) -> Any:
    """The value with None in place of NaN and infinity, which JSON does not have."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def lock_folder(path: Path, name: str = ".lock") -> AbstractContextManager[object]:
    """Lock a folder for a `with` block. The kernel holds the lock, so that a killed run leaves no stale lock."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        return FileLock(path / name, thread_local=False).acquire(timeout=0)
    except Timeout:
        raise BadInputError(f"another process is already running in {path}") from None
    except OSError as error:
        raise BadInputError(f"run_dir is {path}, but that folder cannot be written: {why_not_written(error)}") from None


class RunFolder:
    """Holds the folder's lock from its making until `close`."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()  # an environment may change the current folder
        self.metrics: list[Line] = []
        self.metrics_lost = False
        self._open = ExitStack()
        self._open.enter_context(lock_folder(path))

    def begin(self, config: Config, provenance: Provenance, epochs_done: int) -> None:
        """Lines past `epochs_done` are set aside: the checkpoint does not hold their work, so it is done again."""
        self.source = provenance.source
        with self._writing():
            provenance.write(self.path)
            for leftover in [*self.path.glob(f".*{PARTIAL}"), *self.path.glob(f"checkpoints/.*{PARTIAL}")]:
                leftover.unlink()
            settings = to_yaml(config.saved() | {GIVEN: config.typed_names()})
            write_whole(self.path / CONFIG, settings.encode())
            lines = read_metrics(self.path)
            self.metrics = [line for line in lines if line["epoch"] <= epochs_done]
            if dropped := lines[len(self.metrics) :]:
                _append(self.path / DROPPED, dropped)
            write_whole(self.path / METRICS, b"".join(map(_encode, self.metrics)))
            board = self._open.enter_context(closing(EventFile(self.path, lines=self.metrics)))
            for summary in opening_summaries(settings):
                board.add_summary(summary, 0, time.time())
            self._views: list[EventFile | WandbMirror] = [board]
            if config.wandb_project:
                self._views.append(self._open.enter_context(closing(WandbMirror(self.path, config, self.metrics))))

    def append(self, line: Line) -> None:
        with self._writing():
            _append(self.path / METRICS, [line])
            self.metrics.append(line)
            for view in self._views:
                view.add_line(line)

    def add_video(self, gif: bytes, step: int) -> None:
        for view in self._views:
            view.add_video(gif, step)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.metrics_lost = True
            raise UnsavedError(f"cannot write in {self.path}: {why_not_written(error)}") from None

    def close(self) -> None:
        with suppress(OSError):  # on a full disk, which has been reported
            self._open.close()


def _append(path: Path, lines: list[Line]) -> None:
    with path.open("ab") as file:
        file.write(b"".join(map(_encode, lines)))
        file.flush()
        os.fsync(file.fileno())  # a checkpoint that follows must not outlast its line


def _encode(line: Line) -> bytes:
    return json.dumps(line, allow_nan=False).encode() + b"\n"
