"""A `Job`: one machine's workers and buffers, and the counts that every strategy keeps."""

import atexit
import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple, Self

import torch

from hetnet.parallel.machines import Machines
from hetnet.parallel.pool import Pool
from hetnet.parallel.process import start_fork_server
from hetnet.parallel.protocol import SUMS, SharedState, Stat
from hetnet.parallel.schedules import Clock
from hetnet.parallel.shared_memory import Layout, allocate
from hetnet.parallel.worker import SaveState, Worker, WorkerSpec
from hetnet.settings.config import Config
from hetnet.system.errors import BadInputError, TrainingError
from hetnet.system.identity import WorkerInfo, set_worker_info

MAX_BAD_BATCHES = 10  # in a row, with a gradient or loss that is not finite
ShouldStop = Callable[[], bool]


class TrainResult(NamedTuple):
    """Some batches of training, summed over all workers of all machines."""

    stat: Stat  # the learners' own
    counts: Stat  # the strategy's: batches, updates, gradient norms
    stopped: bool


class Job:
    def __init__(self, config: Config, spec: WorkerSpec, workers_step: bool, layout: Callable[[Self], Layout]) -> None:
        """`layout` gives the shared buffers that the strategy needs beside the parameters."""
        self.config = config
        self.steps = self.updates = self.bad_batches = 0
        self.version = 0  # of the shared parameters
        self.save_command = SaveState(with_optimizer=workers_step)
        self.closed = False
        self._cleanup = ExitStack()
        try:
            self._open(spec, workers_step, layout)
        except BaseException:
            self.close()
            raise

    def _open(self, spec: WorkerSpec, workers_step: bool, layout: Callable[[Self], Layout]) -> None:
        config, on_close = self.config, self._cleanup.callback
        recycles = config.worker_max_batches is not None or config.worker_max_memory_mb is not None
        # A master that hands out batches must always be free to answer.
        takes_share = not recycles and not (workers_step and config.nprocesses > 1)
        self.has_subprocesses = config.nprocesses > 1 or not takes_share
        if self.has_subprocesses:
            start_fork_server()
        self.machines = machines = Machines()
        on_close(machines.close)
        if len(counts := set(machines.gather(config.nprocesses))) > 1:
            raise BadInputError(f"nprocesses must be the same on every machine, but they have {sorted(counts)}")
        on_close(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        on_close(set_worker_info, WorkerInfo())

        first = WorkerInfo(machines.rank * config.nprocesses, machines.count * config.nprocesses)
        self.master = master = Worker(spec, first)
        on_close(master.learner.close)
        self.sums = master.learner.sums()
        master.flat.write(machines.copy_leader_(master.flat.read()))
        shapes = {"parameters": ((master.flat.size,), master.flat.dtype), **layout(self)}
        self.buffers = allocate(shapes, shared=self.has_subprocesses)
        master.attach(self.buffers, 0)
        self.pool = Pool(config, spec, first, master if takes_share else None, self.buffers)
        on_close(self.pool.close)
        # Ahead of multiprocessing's own exit hook, which would wait for the workers for ever.
        atexit.register(self.close)
        on_close(atexit.unregister, self.close)
        self.pool.start()

    def close(self) -> None:
        self.closed = True
        self._cleanup.close()

    def clock(self) -> Clock:
        return Clock(self.updates, min(1.0, self.steps / self.config.total_steps))

    def shared_state(self, epoch: int) -> SharedState:
        return SharedState(epoch, self.clock().progress, self.sums)

    def add_sums(self, stat: Stat) -> None:
        """Move a batch's running sums from its stat into the job's."""
        added = stat.pop(SUMS, None)
        if added is not None and torch.from_numpy(added).isfinite().all():
            self.sums = self.sums + added

    def judge_batch(self, finite: bool) -> None:
        self.bad_batches = 0 if finite else self.bad_batches + 1
        if self.bad_batches >= MAX_BAD_BATCHES:
            raise TrainingError(
                f"the gradient or loss was not finite in {MAX_BAD_BATCHES} batches in a row; none of them was applied. "
                "Look for NaN or huge values in the data, or lower lrate"
            )
        if self.bad_batches == 1:
            logging.getLogger("hetnet").warning("warning: skipped an update whose gradient or loss was not finite")
