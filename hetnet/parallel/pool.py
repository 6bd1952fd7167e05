"""Supervision, for all strategies: starting workers, waiting for them, and replacing or retiring them."""

import logging
import math
import time
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from multiprocessing.connection import wait
from typing import Any

import cloudpickle
from torch import Tensor

from hetnet.parallel.process import MultiProcessWorker
from hetnet.parallel.watchdog import Watchdog
from hetnet.parallel.worker import Command, LoadState, Reply, SaveState, Worker, WorkerSpec
from hetnet.parallel.worker_main import Failure
from hetnet.settings.groups import WorkerSettings
from hetnet.system.errors import BadInputError, TrainingError
from hetnet.system.identity import WorkerInfo
from hetnet.system.resources import MEBIBYTE

log = logging.getLogger("hetnet")
LEAST_START_TIMEOUT = 60.0  # a start imports libraries and builds environments, so it may outlast any batch
TICK = 0.5


@dataclass
class WorkerSlot:
    """One rank's place in the pool, whichever process fills it."""

    info: WorkerInfo
    process: MultiProcessWorker | None = None
    patience: float | None = None  # seconds left for the reply that it owes
    batches: int = 0  # of the present process
    resident: int = 0
    cpu_peak: int = 0
    gpu_peak: int = 0


class Pool:
    """Slots number this machine's workers. If `local` is given, the master works in slot 0 itself."""

    def __init__(
        self,
        settings: WorkerSettings,
        spec: WorkerSpec,
        first: WorkerInfo,
        local: Worker | None,
        buffers: dict[str, Tensor],
    ) -> None:
        self.settings, self.local, self.buffers = settings, local, buffers
        self.workers = [WorkerSlot(replace(first, rank=first.rank + slot)) for slot in range(settings.nprocesses)]
        self.failures = self.retirements = 0
        self._timeout = settings.worker_timeout or math.inf
        self._local_command: Command | None = None
        self._remote = range(local is not None, settings.nprocesses)
        try:
            self._spec = cloudpickle.dumps(spec) if self._remote else b""
        except Exception as error:
            raise BadInputError(
                f"the trainer's maker or the environment's factory cannot be sent to workers ({error}); "
                "create such objects inside it"
            ) from error
        self._watchdog = Watchdog(settings.worker_timeout if local else 0)

    def start(self) -> None:
        """A failure at the first start is no accident, so it ends the run at once."""
        for slot in self._remote:
            self._launch(slot)
        while self.busy():
            for slot, reply in self._arrivals(self.busy(), TICK):
                if isinstance(reply, Failure):
                    raise TrainingError(f"while starting, worker {self.workers[slot].info.rank} {reply.cause}")

    def present(self) -> list[int]:
        return [slot for slot, worker in enumerate(self.workers) if worker.process or slot not in self._remote]

    def busy(self) -> list[int]:
        return [slot for slot, worker in enumerate(self.workers) if worker.patience is not None]

    def send(self, slot: int, command: Command) -> None:
        worker = self.workers[slot]
        worker.patience = self._timeout
        if worker.process:
            worker.process.send(command)
        else:
            self._local_command = command

    def wait(self, slots: Iterable[int], seconds: float = TICK) -> dict[int, Any]:
        """What arrives from these busy workers in that time. A failed one is removed, and its answer is a `Failure`."""
        answers = {}
        for slot, reply in self._arrivals(list(slots), seconds):
            if isinstance(reply, Failure):
                self._fail(slot, reply)
            answers[slot] = reply if isinstance(reply, Failure) else reply.value
        return answers

    def ask(self, commands: Mapping[int, Command]) -> dict[int, Any]:
        """Run a command in each of these workers. Returns the answers of those that did not fail, in worker order."""
        for slot, command in commands.items():
            self.send(slot, command)
        return self._answers(commands)

    def ask_all(self, command: Command) -> dict[int, Any]:
        return self.ask(dict.fromkeys(self.present(), command))

    def spent(self, slot: int) -> bool:
        """Whether the worker is due to retire."""
        worker, settings = self.workers[slot], self.settings
        too_large = worker.resident > (settings.worker_max_memory_mb or math.inf) * MEBIBYTE
        return bool(worker.process and worker.batches) and (
            too_large or worker.batches >= (settings.worker_max_batches or math.inf)
        )

    def renew(self, slots: Iterable[int], save: SaveState) -> list[int]:
        """Between batches: retire the spent among these workers, and fill the empty slots. Returns the new workers."""
        slots = list(slots)
        saved_states = self.ask({slot: save for slot in slots if self.spent(slot)})
        self._dismiss(saved_states, patience=5)
        self.retirements += len(saved_states)
        renewed = [slot for slot in slots if slot not in self.present()]
        while empty := [slot for slot in renewed if slot not in self.present()]:
            for slot in empty:
                self.workers[slot].info = replace(
                    self.workers[slot].info, restarts=self.workers[slot].info.restarts + 1
                )
                self._launch(slot)
            successors = [slot for slot in self._answers(empty) if slot in saved_states]
            self.ask({slot: LoadState(self.workers[slot].info.restarts, saved_states.pop(slot)) for slot in successors})
        return renewed

    def take_peaks(self) -> list[tuple[int, int]]:
        """Each worker's CPU and GPU peak since the last call."""
        peaks = [(worker.cpu_peak, worker.gpu_peak) for worker in self.workers]
        for worker in self.workers:
            worker.cpu_peak = worker.gpu_peak = 0
        return peaks

    def close(self) -> None:
        self._watchdog.close()
        self._dismiss(self.busy(), patience=0)
        self._dismiss(self._remote, patience=2)

    def _launch(self, slot: int) -> None:
        worker = self.workers[slot]
        worker.process = MultiProcessWorker(self._spec, worker.info, self.buffers, slot, self.settings.worker_timeout)
        worker.patience, worker.batches = max(self._timeout, LEAST_START_TIMEOUT), 0

    def _dismiss(self, slots: Iterable[int], patience: float) -> None:
        leaving = [(worker, worker.process) for slot in slots if (worker := self.workers[slot]).process]
        for _, process in leaving if patience else []:
            process.send(None)
        for worker, process in leaving:
            process.stop(patience)
            worker.process = worker.patience = None

    def _fail(self, slot: int, failure: Failure) -> None:
        self._dismiss([slot], patience=0)
        self.failures += 1
        story = f"worker {self.workers[slot].info.rank} {failure.cause}"
        if self.failures > self.settings.max_restarts:
            raise TrainingError(f"more workers failed than max_restarts ({self.settings.max_restarts}) allows; {story}")
        log.warning(
            "warning: replacing a worker (restart %d of %d): %s", self.failures, self.settings.max_restarts, story
        )

    def _answers(self, slots: Iterable[int]) -> dict[int, Any]:
        answers: dict[int, Any] = {}
        while waiting := [slot for slot in slots if slot not in answers]:
            answers |= self.wait(waiting)
        return {slot: answers[slot] for slot in sorted(answers) if not isinstance(answers[slot], Failure)}

    def _arrivals(self, slots: list[int], seconds: float) -> list[tuple[int, Reply | Failure]]:
        arrivals: list[tuple[int, Reply | Failure]] = []
        if self._local_command is not None and 0 in slots:
            arrivals.append((0, self._run_local()))
        else:
            processes = {slot: process for slot in slots if (process := self.workers[slot].process)}
            began = time.monotonic()
            ready = wait([process.fileno() for process in processes.values()], seconds)
            # Only the master's waiting counts against a worker: not its other work, nor a suspended job.
            waited = min(time.monotonic() - began, seconds)
            for slot, process in processes.items():
                patience = self.workers[slot].patience = (self.workers[slot].patience or 0) - waited
                if process.fileno() in ready:
                    arrivals.append((slot, process.receive()))
                elif not ready and not process.alive():  # a child of its own may be holding the pipe open
                    arrivals.append((slot, process.death()))
                elif patience <= 0:
                    arrivals.append((slot, Failure(f"was silent past worker_timeout ({self._timeout:g} s)")))
        for slot, reply in arrivals:
            worker = self.workers[slot]
            worker.patience = None
            if isinstance(reply, Reply):
                worker.resident = reply.memory.resident
                worker.cpu_peak = max(worker.cpu_peak, reply.memory.cpu_peak)
                worker.gpu_peak = max(worker.gpu_peak, reply.memory.gpu_peak)
        return arrivals

    def _run_local(self) -> Reply:
        command, self._local_command = self._local_command, None
        assert self.local is not None and command is not None
        try:
            with self._watchdog.watching():
                return self.local.execute(command)
        except (Exception, SystemExit) as error:
            story = traceback.format_exc().rstrip()
            raise TrainingError(f"worker {self.workers[0].info.rank}, the master itself, failed:\n{story}") from error
