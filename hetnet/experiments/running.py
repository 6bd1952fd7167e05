"""A trial's process, from its start to its recorded outcome."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from hetnet.experiments.grid import Trial
from hetnet.experiments.outcomes import LOG, ORDER, read_outcome, update_outcome
from hetnet.experiments.slots import Slot
from hetnet.settings.yaml_files import to_yaml
from hetnet.storage.files import write_whole


class RunningTrial:
    def __init__(self, trial: Trial, folder: Path, slot: Slot) -> None:
        self.trial, self.folder, self.slot = trial, folder, slot
        folder.mkdir(exist_ok=True)
        write_whole(folder / ORDER, to_yaml(trial.config.given() | {"device": slot.device}).encode())
        self._earlier_seconds = read_outcome(folder).get("seconds", 0.0)
        update_outcome(folder, status="unfinished", slot=slot.number, device=slot.device, cause=None, **trial.described)
        self._began = time.monotonic()
        # A trial is one machine's job even under torchrun, and finds whatever modules the caller can.
        environment = {name: value for name, value in os.environ.items() if name not in ("RANK", "LOCAL_WORLD_SIZE")}
        environment |= {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": "1"}
        with (folder / LOG).open("ab") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                [sys.executable, "-m", "hetnet.experiments.trial", str(folder.absolute())],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,  # Ctrl-C reaches it once, through `stop`
            )

    @property
    def seconds(self) -> float:
        return float(self._earlier_seconds + time.monotonic() - self._began)

    def ended(self) -> bool:
        return self._process.poll() is not None

    def stop(self) -> None:
        """Ask it to save and leave."""
        self._process.terminate()

    def finish(self, stopping: bool, pruned: bool = False) -> dict[str, Any]:
        """Record how it ended; if it has not, end it now."""
        self._process.kill()
        self._process.communicate()
        fields: dict[str, Any] = {"seconds": round(self.seconds, 1)}
        if read_outcome(self.folder)["status"] != "done" and not stopping:
            fields |= {"status": "pruned"} if pruned else {"status": "failed", "cause": self._cause()}
        return update_outcome(self.folder, **fields)

    def _cause(self) -> str:
        code = self._process.returncode
        if code < 0 or code - 128 in signal.valid_signals():
            return f"ended by a signal: {signal.strsignal(-code if code < 0 else code - 128)} ({abs(code) % 128})"
        lines = (self.folder / LOG).read_bytes()[self._log_start :].decode(errors="replace").strip().splitlines()
        return f"exit status {code}: {lines[-1][:300]}" if lines else f"exit status {code}"
