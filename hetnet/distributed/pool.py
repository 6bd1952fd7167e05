"""Supervision, for all strategies: starting workers, waiting for them, and replacing or retiring them."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import cloudpickle

from hetnet.distributed.process import MultiProcessWorker
from hetnet.distributed.shared_memory import Buffers
from hetnet.distributed.worker import Command, Failure, Reply, Worker, WorkerSpec
from hetnet.settings.groups import WorkerSettings
from hetnet.system.errors import BadInputError, TrainingError, warn
from hetnet.system.identity import WorkerInfo
from hetnet.system.randomness import PrivateStreams
from hetnet.system.resources import MEBIBYTE
from hetnet.system.user_code import describe_failure, user_code
from hetnet.system.watchdog import hurried, longest_wait

LEAST_START_TIMEOUT = 60.0  # a start imports libraries and builds environments, so it may outlast any batch
CLOSING_TIME = 30.0  # for a worker that is leaving to close its environments, unless worker_timeout is less
TICK = 0.5


@dataclass
class WorkerSlot:
    """One rank's place in the pool, whichever process fills it."""

    info: WorkerInfo
    process: MultiProcessWorker | None = None
    patience: float | None = None  # seconds left for the reply that it owes
    starting: bool = False
    batches: int = 0  # of the present process
    resident: int = 0
    cpu_peak: int = 0
    gpu_peak: int = 0


class WorkerPool:
    """Slots number this machine's workers. If `local` is given, the master works in slot 0, on `streams`."""

    def __init__(
        self,
        settings: WorkerSettings,
        spec: WorkerSpec,
        infos: Sequence[WorkerInfo],
        local: Worker | None,
        streams: PrivateStreams,
        buffers: Buffers,
        folder: Path,
    ) -> None:
        self.settings, self.buffers, self._folder = settings, buffers, folder
        self.local, self._streams = local, streams
        self.workers = [WorkerSlot(info) for info in infos]
        self.failures = self.retirements = 0
        self._timeout = settings.worker_timeout or math.inf
        self._local_command: Command | None = None
        self._remote = range(0 if local is None else 1, settings.nprocesses)
        try:
            self._spec = cloudpickle.dumps(spec) if self._remote else b""
        except Exception as error:
            raise BadInputError(
                f"the trainer's maker or the environment's factory cannot be sent to workers ({error}); "
                "create such objects inside it"
            ) from error

    def start(self) -> None:
        """Launch the workers and wait for them. A failure now would only repeat, so it ends the run at once."""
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
        too_old = worker.batches >= (settings.worker_max_batches or math.inf)
        return bool(worker.process and worker.batches) and (too_large or too_old)

    def renew(self, slots: Iterable[int]) -> list[int]:
        """Between batches: retire the spent among these workers, and fill the empty slots. Returns the new workers.

        A run that is stopping starts no worker, so slots may stay empty.
        """
        slots = [] if hurried() else list(slots)
        saved_states = self.ask({slot: Worker.save_state for slot in slots if self.spent(slot)})
        self._dismiss(saved_states, patience=CLOSING_TIME)
        self.retirements += len(saved_states)
        renewed = [slot for slot in slots if slot not in self.present()]
        empty = renewed
        while empty:
            for slot in empty:
                worker = self.workers[slot]
                worker.info = replace(worker.info, restarts=worker.info.restarts + 1)
                self._launch(slot)
            successors = [slot for slot in self._answers(empty) if slot in saved_states]
            self.ask({slot: self.loading(slot, saved_states.pop(slot)) for slot in successors})
            empty = [slot for slot in renewed if slot not in self.present() and not hurried()]
        return renewed

    def loading(self, slot: int, state: dict[str, Any] | None, inheritance: Any = None) -> Command:
        """The command that makes this slot's worker carry on from a saved state."""
        restarts = self.workers[slot].info.restarts
        return partial(Worker.load_state, restarts=restarts, state=state, inheritance=inheritance)

    def take_peaks(self) -> list[tuple[int, int]]:
        """Each worker's CPU and GPU peak since the last call."""
        peaks = [(worker.cpu_peak, worker.gpu_peak) for worker in self.workers]
        for worker in self.workers:
            worker.cpu_peak = worker.gpu_peak = 0
        return peaks

    def close(self) -> None:
        self._dismiss(self.busy(), patience=0)
        self._dismiss(self._remote, patience=CLOSING_TIME)

    def _launch(self, slot: int) -> None:
        worker = self.workers[slot]
        worker.process = MultiProcessWorker(
            self._spec, worker.info, self.buffers, slot, self.settings.worker_timeout, self._folder
        )
        worker.patience, worker.batches, worker.starting = max(self._timeout, LEAST_START_TIMEOUT), 0, True

    def _dismiss(self, slots: Iterable[int], patience: float) -> None:
        leaving = [(worker, worker.process) for slot in slots if (worker := self.workers[slot]).process]
        if patience:
            for _, process in leaving:
                process.send(None)  # asks it to leave
        deadline = time.monotonic() + min(patience, self._timeout, longest_wait())
        for worker, process in leaving:
            process.stop(max(0.0, deadline - time.monotonic()))
            worker.process = worker.patience = None

    def _fail(self, slot: int, failure: Failure) -> None:
        self._dismiss([slot], patience=CLOSING_TIME if failure.leaving else 0)
        reason = f"worker {self.workers[slot].info.rank} {failure.cause}"
        if hurried():  # the signal that stops the job has probably ended its simulators too
            warn(f"while stopping, {reason}")
            return
        self.failures += 1
        allowed = self.settings.max_restarts
        if self.failures > allowed:
            raise TrainingError(f"more workers failed than max_restarts ({allowed}) allows; {reason}")
        warn(f"replacing a worker (restart {self.failures} of {allowed}): {reason}")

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
                worker = self.workers[slot]
                longest = longest_wait() if worker.starting else math.inf
                worker.patience = min(worker.patience or 0, longest) - waited
                if process.fileno() in ready:
                    arrivals.append((slot, process.receive()))
                elif not ready and not process.alive():  # a child of its own may be holding the pipe open
                    arrivals.append((slot, process.death()))
                elif worker.patience <= 0 and worker.starting:
                    culprit = "it" if process.pid else "the fork server"
                    arrivals.append((slot, Failure(f"did not start in time (worker_timeout): {culprit} is silent")))
                elif worker.patience <= 0:
                    arrivals.append((slot, Failure(f"was silent past worker_timeout ({self._timeout:g} s)")))
        for slot, reply in arrivals:
            worker = self.workers[slot]
            worker.patience, worker.starting = None, False
            if isinstance(reply, Reply) and reply.memory:
                worker.resident = reply.memory.resident
                worker.cpu_peak = max(worker.cpu_peak, reply.memory.cpu_peak)
                worker.gpu_peak = max(worker.gpu_peak, reply.memory.gpu_peak)
        return arrivals

    def _run_local(self) -> Reply:
        command, self._local_command = self._local_command, None
        assert self.local is not None and command is not None
        what = f"worker {self.workers[0].info.rank}, the master itself,"
        try:
            with self._streams, user_code(what, self.settings.worker_timeout, yields_to_stop=False):
                return self.local.execute(command)
        except Exception as error:
            raise TrainingError(describe_failure(what, error)) from error
