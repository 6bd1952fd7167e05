"""What a worker holds and does, in whichever process it runs, and the main loop of one that is a subprocess."""

import math
import os
import pickle
import socket
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle
import torch
from torch import Tensor

from hetnet.distributed.flat import GradientHooks
from hetnet.distributed.memory_peaks import MemoryUse, take_memory_use
from hetnet.distributed.protocol import Gradient, Learner, SharedState, Stat, UserLearner
from hetnet.distributed.shared_memory import Layout, map_buffers
from hetnet.settings.schedules import SCHEDULES, Clock
from hetnet.system.errors import BadInputError
from hetnet.system.identity import WorkerInfo
from hetnet.system.randomness import random_state, seed_worker, set_random_state

Command = Callable[["Worker"], Any]  # pickled, sent down a worker's pipe, and called there


class WorkerSpec(NamedTuple):
    """What every worker of a run is made from."""

    maker: Callable[[], Any]
    seed: int
    schedule: str | None
    workers_step: bool  # each steps an optimizer of its own


class Reply(NamedTuple):
    value: Any
    memory: MemoryUse | None


class Failure(NamedTuple):
    cause: str  # completes "worker 3 ..."
    leaving: bool = False  # it has reported this itself, and is closing its environments


class Worker:
    buffers: dict[str, Tensor]
    slot: int  # this worker's row of the buffers

    def __init__(self, spec: WorkerSpec, info: WorkerInfo) -> None:
        seed_worker(info, spec.seed)
        self.spec, self.info = spec, info
        self.trainer = spec.maker()
        self.learner = self.trainer if isinstance(self.trainer, Learner) else UserLearner(self.trainer)
        self.flat = self.learner.flat
        self.schedule = spec.schedule or self.learner.default_schedule
        scheduled_groups = self.learner.optimizer.param_groups if self.schedule else []
        self.first_rates = [float(group["lr"]) for group in scheduled_groups]
        self.version: int | None = None  # of the shared parameters that it last copied
        self.unpushed: Tensor | None = None  # the change that it has made and the server does not have
        self.gradient_hooks: list[tuple[Tensor, GradientHooks]] = []  # that callbacks have added, in the master
        self._collected: tuple[Any, Stat] | None = None
        self._gradients: Iterator[Gradient] | None = None

    def attach(self, buffers: dict[str, Tensor], slot: int, slot_file: int) -> None:
        if (expected := len(buffers["parameters"])) != self.flat.size:
            raise BadInputError(f"trainer_maker made {self.flat.size} parameters here, but {expected} in the master")
        self.buffers, self.slot = buffers, slot
        self.learner.join_worker(partial(map_buffers, file=slot_file))

    def execute(self, command: Command) -> Reply:
        value = command(self)
        in_batch = self._collected or self._gradients
        return Reply(value, None if in_batch else take_memory_use())  # read once, at the batch's end

    def collect(self, shared_state: SharedState) -> Stat:
        self.learner.adopt(shared_state)
        self._collected = self.learner.run_batch(shared_state.epoch)
        return dict(self._collected[1])

    def differentiate(self, index: int, pooled: Stat | None) -> Gradient:
        """Leave the gradient of the batch's `index`-th update in the flat row."""
        if index == 0:
            assert self._collected is not None
            (batch, stat), self._collected = self._collected, None
            self._gradients = self.learner.gradients(batch, pooled or stat)
        assert self._gradients is not None
        gradient = next(self._gradients)
        if index == self.learner.updates_per_batch - 1:
            next(self._gradients, None)  # lets the learner finish, and frees the batch
            self._gradients = None
        return gradient

    def step(self, steps: float, clock: Clock) -> float:
        """One optimizer step on the summed gradient in the flat row, unless it is not finite. Returns its norm."""
        for param, hooks in self.gradient_hooks:
            self.flat.apply_hooks(param, hooks, steps)
        norm = self.flat.set_gradients(steps, self.learner.max_grad_norm)
        if math.isfinite(norm):
            self._set_rates(clock)
            if isinstance(self.learner.optimizer, torch.optim.SparseAdam):  # rows travel dense
                for param in self.learner.params:
                    param.grad = None if param.grad is None else param.grad.to_sparse(1)
            self.learner.optimizer.step()
            self.learner.after_step()
        return norm

    def update_alone(self, pooled: Stat, clock: Clock) -> list[tuple[Gradient, float]] | None:
        """As `Learner.update_alone`, for the batch that was just collected."""
        assert self._collected is not None
        factor = SCHEDULES[self.schedule or "constant"]
        if self.gradient_hooks or factor(clock) != factor(clock._replace(updates=clock.updates + 1)):
            return None
        self._set_rates(clock)
        if (updates := self.learner.update_alone(self._collected[0], pooled)) is not None:
            self._collected = None
        return updates

    def _set_rates(self, clock: Clock) -> None:
        if self.schedule:
            for group, rate in zip(self.learner.optimizer.param_groups, self.first_rates, strict=True):
                scheduled = rate * SCHEDULES[self.schedule](clock) * self.learner.rate_factor
                group["lr"] = scheduled if self.learner.lrate is None else self.learner.lrate

    def save_state(self) -> Any:
        state = {
            "random": random_state(self.flat.device),
            "learner": self.learner.worker_state(),
            "optimizer": self.learner.optimizer.state_dict() if self.spec.workers_step else None,
        }
        return snapshot(state)

    def load_state(self, restarts: int, state: dict[str, Any] | None, inheritance: Any = None) -> None:
        """Carry on from a saved state. What the state lacks starts afresh, on streams that no worker has used."""
        self.info = replace(self.info, restarts=restarts)
        seed_worker(self.info, self.spec.seed)
        state = snapshot(state)
        self.learner.load_worker_state(state and state["learner"])
        if inheritance is not None:  # its part of `Learner.share_out`
            self.learner.inherit(inheritance)
        if state is not None:
            set_random_state(state["random"], self.flat.device)
            if state["optimizer"] is not None:
                self.learner.optimizer.load_state_dict(state["optimizer"])


def snapshot(value: Any) -> Any:
    """A copy on the CPU of nested dictionaries and lists of tensors."""
    if isinstance(value, Tensor):
        return value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
    if isinstance(value, dict):
        return {key: snapshot(item) for key, item in value.items()}
    return [snapshot(item) for item in value] if isinstance(value, list) else value


def serve(pipe: Connection, shared_memory: int, *, spec: bytes, info: WorkerInfo, layout: Layout, slot: int) -> None:
    torch.set_num_threads(1)
    worker = None
    try:
        with socket.socket(fileno=os.dup(pipe.fileno())) as far:
            far.setblocking(True)
            _, [slot_file], *_ = socket.recv_fds(far, 1, 1)
        os.set_inheritable(slot_file, False)
        worker = Worker(pickle.loads(spec), info)
        worker.attach(map_buffers(layout, shared_memory), slot, slot_file)
        pipe.send_bytes(pickle.dumps(Reply(None, take_memory_use())))
        while command := pickle.loads(pipe.recv_bytes()):
            pipe.send_bytes(cloudpickle.dumps(worker.execute(command)))
    except BaseException:  # an environment's sys.exit() too
        with suppress(OSError):
            pipe.send_bytes(pickle.dumps(Failure(f"failed:\n{traceback.format_exc().rstrip()}", leaving=True)))
    if worker:
        worker.learner.close()
