"""What all ways of training in parallel share: set-up, counters, saved state and shutting down."""

import atexit
import logging
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch

from hetnet.parallel.machines import Machines
from hetnet.parallel.pool import Pool
from hetnet.parallel.process import start_fork_server
from hetnet.parallel.protocol import SUMS, SharedState, Stat
from hetnet.parallel.schedules import Clock
from hetnet.parallel.shared_memory import Layout, allocate
from hetnet.parallel.worker import LoadState, SaveState, Worker, WorkerSpec, snapshot
from hetnet.settings.config import Config
from hetnet.system.errors import BadInputError, TrainingError
from hetnet.system.identity import WorkerInfo, set_worker_info

log = logging.getLogger("hetnet")
MAX_BAD_BATCHES = 10  # in a row, with a gradient or loss that is not finite
ShouldStop = Callable[[], bool]


class TrainResult(NamedTuple):
    """Some batches of training, summed over all workers of all machines."""

    stat: Stat  # the learners' own
    counts: Stat  # the strategy's: batches, updates, gradient norms
    stopped: bool


class Strategy(ABC):
    workers_step = False  # whether each worker steps an optimizer of its own

    def __init__(self, config: Config, trainer_maker: Callable[[], Any]) -> None:
        self.config = config
        self.steps = self.updates = 0
        self._bad_batches = 0
        self._incidents = [0.0, 0.0]
        self._cleanup = ExitStack()
        self._closed = False
        try:
            self._open(WorkerSpec(trainer_maker, config.seed, config.lr_schedule))
        except BaseException:
            self.quit()
            raise

    def _open(self, spec: WorkerSpec) -> None:
        config, on_quit = self.config, self._cleanup.callback
        recycles = config.worker_max_batches is not None or config.worker_max_memory_mb is not None
        # A master that hands out batches must always be free to answer.
        takes_share = not recycles and not (self.workers_step and config.nprocesses > 1)
        self._has_subprocesses = config.nprocesses > 1 or not takes_share
        if self._has_subprocesses:
            start_fork_server()
        self._machines = Machines()
        on_quit(self._machines.close)
        if len(counts := set(self._machines.gather(config.nprocesses))) > 1:
            raise BadInputError(f"nprocesses must be the same on every machine, but they have {sorted(counts)}")
        on_quit(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        on_quit(set_worker_info, WorkerInfo())

        first = WorkerInfo(self._machines.rank * config.nprocesses, self._machines.count * config.nprocesses)
        self._master = master = Worker(spec, first)
        on_quit(master.learner.close)
        self.trainer = master.trainer
        self._sums = master.learner.sums()
        master.flat.write(self._machines.copy_leader_(master.flat.read()))
        layout = {"parameters": ((master.flat.size,), master.flat.dtype), **self._layout()}
        self._buffers = allocate(layout, shared=self._has_subprocesses)
        master.attach(self._buffers, 0)
        self._pool = Pool(config, spec, first, master if takes_share else None, self._buffers)
        self._save = SaveState(with_optimizer=self.workers_step)
        on_quit(self._pool.close)
        # Ahead of multiprocessing's own exit hook, which would wait for the workers for ever.
        atexit.register(self.quit)
        on_quit(atexit.unregister, self.quit)
        self._pool.start()

    def _layout(self) -> Layout:
        """The shared buffers that the strategy needs beside the parameters."""
        return {}

    @abstractmethod
    def _train(self, epoch: int, batches: int, should_stop: ShouldStop) -> TrainResult:
        """Train for that many batches of every worker, starting from and ending in the master's parameters."""

    def train(self, epoch: int, batches: int, should_stop: ShouldStop = lambda: False) -> TrainResult:
        """`should_stop` is asked between batches."""
        self._require_open()
        try:
            return self._train(epoch, batches, should_stop)
        finally:
            self._master.learner.adopt(self._shared_state(epoch))

    def train_batch(self, epoch: int) -> tuple[Stat, list[int], list[int]]:
        """One batch of every worker; under the asynchronous strategies, `epoch_size` of them.

        Returns the summed stats, and each worker's CPU and GPU memory peak in bytes since the last call.
        """
        if self._master.schedule in ("linear", "cosine") and self.steps >= self.config.total_steps:
            warnings.warn(
                "the learning rate has fallen to 0 at total_steps; raise it, or set lr_schedule", stacklevel=2
            )
        stretch = self.train(epoch, self.config.epoch_size if self.workers_step else 1)
        return stretch.stat, *self.take_peaks()

    @property
    def diverged(self) -> bool:
        """Whether the latest gradients were not finite, which casts doubt on the present parameters."""
        return self._bad_batches > 0

    def take_peaks(self) -> tuple[list[int], list[int]]:
        peaks = [pair for machine in self._machines.gather(self._pool.take_peaks()) for pair in machine]
        return [cpu for cpu, _ in peaks], [gpu for _, gpu in peaks]

    def take_incidents(self) -> Stat:
        """Failures and retirements on all machines since the last call."""
        pool = self._pool
        now = self._machines.sum_numbers(pool.failures, pool.retirements)
        before, self._incidents = self._incidents, now
        return {"worker_restarts": int(now[0] - before[0]), "worker_retirements": int(now[1] - before[1])}

    def master_state(self) -> dict[str, Any]:
        """The part of `state_dict` that needs no worker and no other machine, so it can be saved after any failure."""
        learner = self._master.learner
        state = {
            "params": learner.params,
            "optimizer": learner.optimizer.state_dict(),
            "sums": torch.tensor(self._sums),
            "steps": self.steps,
            "updates": self.updates,
            "restarts": max(worker.info.restarts for worker in self._pool.workers),
            "device": self._master.flat.device.type,
            "workers": [],
        }
        return dict(snapshot(state))

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain data that carry training on exactly. On several machines, all must call it."""
        self._require_open()
        state, own = self.master_state(), self._pool.ask_all(self._save)
        machines = self._machines.gather((state["restarts"], [own.get(slot) for slot in range(self.config.nprocesses)]))
        state["restarts"] = max(restarts for restarts, _ in machines)
        state["workers"] = [worker for _, workers in machines for worker in workers]
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """With another number of workers or kind of device, the workers start on fresh random streams."""
        self._require_open()
        master, pool = self._master, self._pool
        if [param.shape for param in state["params"]] != [param.shape for param in master.learner.params]:
            raise BadInputError("the saved state is of another model: the shapes of its parameters differ")
        master.flat.write(torch.cat([param.flatten() for param in state["params"]]))
        master.learner.optimizer.load_state_dict(snapshot(state["optimizer"]))
        self._sums, self.steps, self.updates = state["sums"].numpy(), state["steps"], state["updates"]
        master.learner.adopt(self._shared_state(0))
        pool.renew(range(self.config.nprocesses), self._save)
        exact = len(state["workers"]) == master.info.count and state["device"] == master.flat.device.type
        commands = {}
        for slot, worker in enumerate(pool.workers):
            worker.info = replace(worker.info, restarts=state["restarts"] + 1)
            commands[slot] = LoadState(worker.info.restarts, state["workers"][worker.info.rank] if exact else None)
        pool.ask(commands)

    def quit(self) -> None:
        """End the workers. Calling it again does nothing."""
        self._closed = True
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.quit()

    def _require_open(self) -> None:
        if self._closed:
            raise TrainingError("this trainer has quit")
        if self._pool.busy():
            raise TrainingError("this trainer was interrupted in the middle of a batch; make a new one")

    def _clock(self) -> Clock:
        return Clock(self.updates, min(1.0, self.steps / self.config.total_steps))

    def _shared_state(self, epoch: int) -> SharedState:
        return SharedState(epoch, self._clock().progress, self._sums)

    def _absorb_sums(self, stat: Stat) -> None:
        added = stat.pop(SUMS, None)
        if added is not None and torch.from_numpy(added).isfinite().all():
            self._sums = self._sums + added

    def _judge_batch(self, finite: bool) -> None:
        self._bad_batches = 0 if finite else self._bad_batches + 1
        if self._bad_batches >= MAX_BAD_BATCHES:
            raise TrainingError(
                f"the gradient or loss was not finite in {MAX_BAD_BATCHES} batches in a row; none of them was applied. "
                "Look for NaN or huge values in the data, or lower lrate"
            )
        if self._bad_batches == 1:
            log.warning("warning: skipped an update whose gradient or loss was not finite")
