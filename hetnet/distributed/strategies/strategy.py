"""What every strategy offers its user: training, saved state and shutting down."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import torch

from hetnet.distributed.job import Job, ShouldStop, TrainResult
from hetnet.distributed.protocol import Stat
from hetnet.distributed.shared_memory import Layout
from hetnet.distributed.worker import Worker, WorkerSpec, snapshot
from hetnet.settings.config import Config
from hetnet.settings.schedules import Steering
from hetnet.system.errors import BadInputError, TrainingError

FORMAT_VERSION = 2  # of `state_dict`


class Strategy(ABC):
    """A strategy says whether workers step, which buffers it needs, and how it trains."""

    workers_step = False  # whether each worker steps an optimizer of its own

    def __init__(self, config: Config, trainer_maker: Callable[[], Any]) -> None:
        self.config = config
        spec = WorkerSpec(trainer_maker, config.seed, config.lr_schedule, self.workers_step)
        self.job = Job(config, spec, self._layout)
        self.trainer = self.job.master.trainer
        self._incidents = [0.0, 0.0]

    @abstractmethod
    def _layout(self, job: Job) -> Layout:
        """The shared buffers that it needs beside the parameters."""

    @abstractmethod
    def _train(self, epoch: int, batches: int, should_stop: ShouldStop) -> TrainResult:
        """Train for that many batches of every worker, starting from and ending in the master's parameters."""

    @property
    def steps(self) -> int:
        return self.job.steps

    @property
    def updates(self) -> int:
        return self.job.updates

    def train(self, epoch: int, batches: int, should_stop: ShouldStop = lambda: False) -> TrainResult:
        """Train for that many batches of every worker, or until `should_stop`, which is asked between them."""
        self._require_open()
        job, master = self.job, self.job.master
        if job.machines.count > 1:  # callbacks run on rank 0 alone
            job.steering = job.machines.gather(job.steering)[0]
            master.flat.write(job.machines.copy_leader_(master.flat.read()))
        master.learner.notice_changes()
        try:
            return self._train(epoch, batches, should_stop)
        finally:
            master.learner.adopt(job.shared_state(epoch))

    def train_batch(self, epoch: int) -> tuple[Stat, list[int], list[int]]:
        """One batch of every worker; under the asynchronous strategies, `epoch_size` of them.

        Returns the summed stats, and each worker's CPU and GPU memory peak in bytes since the last call.
        """
        falls_to_zero = self.job.master.schedule in ("linear", "cosine") and self.job.master.learner.lrate is None
        if falls_to_zero and self.job.steps >= self.config.total_steps:
            warnings.warn(
                "the learning rate has fallen to 0 at total_steps; raise it, or set lr_schedule", stacklevel=2
            )
        result = self.train(epoch, self.config.epoch_size if self.workers_step else 1)
        return result.stat, *self.take_peaks()

    @property
    def diverged(self) -> bool:
        """Whether the latest gradients were not finite, which casts doubt on the present parameters."""
        return self.job.bad_batches > 0

    def take_peaks(self) -> tuple[list[int], list[int]]:
        peaks = [pair for machine in self.job.machines.gather(self.job.pool.take_peaks()) for pair in machine]
        return [cpu for cpu, _ in peaks], [gpu for _, gpu in peaks]

    def take_incidents(self) -> Stat:
        """Failures and retirements on all machines since the last call."""
        pool = self.job.pool
        now = self.job.machines.sum_numbers(pool.failures, pool.retirements)
        before, self._incidents = self._incidents, now
        return {"worker_restarts": int(now[0] - before[0]), "worker_retirements": int(now[1] - before[1])}

    def master_state(self) -> dict[str, Any]:
        """The part of `state_dict` that needs no worker and no other machine, so it can be saved after any failure."""
        learner = self.job.master.learner
        state = {
            "format_version": FORMAT_VERSION,
            "params": learner.params,
            "optimizer": learner.optimizer.state_dict(),
            "sums": torch.tensor(self.job.moments),
            "steps": self.job.steps,
            "updates": self.job.updates,
            **self.job.steering._asdict(),
            "restarts": max(worker.info.restarts for worker in self.job.pool.workers),
            "device": self.job.master.flat.device.type,
            "workers": [],
        }
        return dict(snapshot(state))

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain data that carry training on exactly. On several machines, all must call it."""
        self._require_open()
        state, saved = self.master_state(), self.job.pool.ask_all(Worker.save_state)
        local_workers = [saved.get(slot) for slot in range(self.config.nprocesses)]
        machines = self.job.machines.gather((state["restarts"], local_workers))
        state["restarts"] = max(restarts for restarts, _ in machines)
        state["workers"] = [worker for _, workers in machines for worker in workers]
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a `state_dict`. With another worker count or kind of device, workers get fresh random streams."""
        self._require_open()
        master, pool = self.job.master, self.job.pool
        state = master.learner.upgrade(state)
        if [param.shape for param in state["params"]] != [param.shape for param in master.learner.params]:
            raise BadInputError("the saved state is of another model: the shapes of its parameters differ")
        master.flat.write(torch.cat([param.flatten() for param in state["params"]]))
        master.learner.optimizer.load_state_dict(snapshot(state["optimizer"]))
        self.job.moments, self.job.steps, self.job.updates = state["sums"].numpy(), state["steps"], state["updates"]
        self.job.steering = Steering.of(state)
        master.learner.adopt(self.job.shared_state(0))
        pool.renew(range(self.config.nprocesses))
        exact = len(state["workers"]) == master.info.count and state["device"] == master.flat.device.type
        saved = state["workers"] if exact else [None] * master.info.count
        left_over = [*state.get("earlier_workers", []), *([] if exact else state["workers"])]
        unused = [worker_state["learner"] for worker_state in left_over if worker_state]
        heirs = [rank for rank, worker_state in enumerate(saved) if worker_state is None]
        shares = dict(zip(heirs, master.learner.share_out(unused, len(heirs)), strict=True))
        commands = {}
        for slot, worker in enumerate(pool.workers):
            worker.info = replace(worker.info, restarts=state["restarts"] + 1)
            commands[slot] = pool.loading(slot, saved[worker.info.rank], shares.get(worker.info.rank))
        pool.ask(commands)

    def quit(self) -> None:
        """End the workers. Calling it again does nothing."""
        self.job.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.quit()

    def _require_open(self) -> None:
        if self.job.closed:
            raise TrainingError("this trainer has quit")
        if self.job.pool.busy():
            raise TrainingError("this trainer was interrupted in the middle of a batch; make a new one")
