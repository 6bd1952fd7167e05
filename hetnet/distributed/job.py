"""A `Job`: one machine's workers and buffers, and the counts that every strategy keeps."""

import atexit
import os
import socket
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

import torch

from hetnet.distributed.launching import fork_server
from hetnet.distributed.machines import Machines
from hetnet.distributed.pool import WorkerPool
from hetnet.distributed.protocol import MOMENTS, SharedState, Stat
from hetnet.distributed.shared_memory import Buffers, Layout
from hetnet.distributed.worker import Worker, WorkerSpec
from hetnet.settings.config import Config
from hetnet.settings.schedules import Clock, Steering
from hetnet.system.devices import one_thread
from hetnet.system.errors import BadInputError, TrainingError, warn
from hetnet.system.identity import WorkerInfo
from hetnet.system.randomness import PrivateStreams, announce_identity
from hetnet.system.user_code import close_quietly, user_code

MAX_BAD_BATCHES = 10  # in a row, with a gradient or loss that is not finite
ShouldStop = Callable[[], bool]


class TrainResult(NamedTuple):
    """Some batches of training, summed over all workers of all machines."""

    stat: Stat  # the learners' own
    counts: Stat  # the strategy's: batches, updates, gradient norms
    stopped: bool


def worker_infos(machines: Machines, count: int) -> list[WorkerInfo]:
    """One for each local worker. Masters that share a host get the first GPUs, since NCCL needs one each."""
    homes = machines.gather((socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")))
    home = homes[machines.rank]
    place, sharing = homes[: machines.rank].count(home), homes.count(home)
    return [
        WorkerInfo(machines.rank * count + slot, machines.count * count, gpu_turn=place + slot * sharing)
        for slot in range(count)
    ]


class Job:
    def __init__(self, config: Config, spec: WorkerSpec, layout: Callable[[Self], Layout]) -> None:
        """`layout` gives the shared buffers that the strategy needs beside the parameters."""
        self.config = config
        self.steps = self.updates = self.bad_batches = 0
        self.steering = Steering()
        self.version = 0  # of the shared parameters
        self.closed = False
        self._cleanup = ExitStack()
        try:
            self._open(spec, layout)
        except BaseException:
            self.close()
            raise

    def _open(self, spec: WorkerSpec, layout: Callable[[Self], Layout]) -> None:
        config, on_close = self.config, self._cleanup.callback
        recycles = config.worker_max_batches is not None or config.worker_max_memory_mb is not None
        # A master that hands out batches must always be free to answer.
        takes_share = not recycles and not (spec.workers_step and config.nprocesses > 1)
        self.has_subprocesses = config.nprocesses > 1 or not takes_share
        if self.has_subprocesses:
            fork_server()
        self.machines = machines = Machines()
        on_close(machines.close)
        if len(counts := set(machines.gather(config.nprocesses))) > 1:
            raise BadInputError(f"nprocesses must be the same on every machine, but they have {sorted(counts)}")
        self._cleanup.enter_context(one_thread())
        infos = worker_infos(machines, config.nprocesses)
        self.folder = Path.cwd()  # for subprocesses to start in, wherever an environment may move the master
        on_close(announce_identity, WorkerInfo())
        announce_identity(infos[0])

        if config.device != "cpu" and torch.cuda.is_available():
            torch.cuda.init()  # or the caller's generators there could not be set aside
        self.streams = PrivateStreams()
        with self.streams, user_code("making the trainer", config.worker_timeout, starting=True):
            self.master = master = Worker(spec, infos[0])
        on_close(self._close_learner)
        self.moments = machines.copy_leader_(torch.tensor(master.learner.moments())).numpy()
        master.flat.write(machines.copy_leader_(master.flat.read()))
        shared = {"parameters": ((master.flat.size,), master.flat.dtype), **layout(self)}
        self.buffers = Buffers(shared, config.nprocesses)
        on_close(self.buffers.close)
        master.attach(self.buffers, 0, self.buffers.slot_files[0].fileno())
        local = master if takes_share else None
        self.pool = WorkerPool(config, spec, infos, local, self.streams, self.buffers, self.folder)
        on_close(self.pool.close)
        atexit.register(self.close)  # so that a script which never quits still closes its environments
        on_close(atexit.unregister, self.close)
        self.pool.start()

    def _close_learner(self) -> None:
        with self.streams:
            close_quietly(self.master.learner.close, self.config.worker_timeout)

    def close(self) -> None:
        self.closed = True
        self._cleanup.close()

    def clock(self) -> Clock:
        return Clock(self.updates, min(1.0, self.steps / self.config.total_steps))

    def shared_state(self, epoch: int) -> SharedState:
        return SharedState(epoch, self.clock(), self.moments, self.steering)

    def absorb(self, stat: Stat) -> None:
        """Steer by a batch's stat. Its additions to the running moments are taken out of it, and added to the job's."""
        self.steering = self.master.learner.steer(self.steering, stat, self.clock().progress)
        added = stat.pop(MOMENTS, None)
        if added is not None and torch.from_numpy(added).isfinite().all():
            self.moments = self.moments + added

    def judge_batch(self, finite: bool) -> None:
        self.bad_batches = 0 if finite else self.bad_batches + 1
        if self.bad_batches >= MAX_BAD_BATCHES:
            raise TrainingError(
                f"the gradient or loss was not finite in {MAX_BAD_BATCHES} batches in a row; none of them was applied. "
                "Look for NaN or huge values in the data, or lower lrate"
            )
        if self.bad_batches == 1:
            warn("skipped an update whose gradient or loss was not finite")
