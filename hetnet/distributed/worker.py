"""What a worker holds, in whichever process it runs, and the commands that every strategy uses."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.distributed.flat import GradientHooks
from hetnet.distributed.memory_peaks import MemoryUse, take_memory_use
from hetnet.distributed.protocol import Gradient, Learner, SharedState, Stat, UserLearner
from hetnet.distributed.shared_memory import map_buffers
from hetnet.settings.schedules import SCHEDULES, Clock
from hetnet.system.errors import BadInputError
from hetnet.system.identity import WorkerInfo
from hetnet.system.randomness import random_state, seed_worker, set_random_state


class WorkerSpec(NamedTuple):
    """What every worker of a run is made from."""

    maker: Callable[[], Any]
    seed: int
    schedule: str | None


class Reply(NamedTuple):
    value: Any
    memory: MemoryUse | None


class Command(ABC):
    """Sent down a worker's pipe, and run there."""

    @abstractmethod
    def run(self, worker: "Worker") -> Any: ...


class Worker:
    buffers: dict[str, Tensor]
    slot: int  # this worker's row of the buffers

    def __init__(self, spec: WorkerSpec, info: WorkerInfo) -> None:
        seed_worker(info, spec.seed)
        self.seed, self.info = spec.seed, info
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
        value = command.run(self)
        return Reply(value, None if self._gradients else take_memory_use())  # read once, at the batch's end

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
            if self.schedule:
                for group, rate in zip(self.learner.optimizer.param_groups, self.first_rates, strict=True):
                    scheduled = rate * SCHEDULES[self.schedule](clock)
                    group["lr"] = scheduled if self.learner.lrate is None else self.learner.lrate
            if isinstance(self.learner.optimizer, torch.optim.SparseAdam):  # rows travel dense
                for param in self.learner.params:
                    param.grad = None if param.grad is None else param.grad.to_sparse(1)
            self.learner.optimizer.step()
            self.learner.after_step()
        return norm


def snapshot(value: Any) -> Any:
    """A copy on the CPU of nested dictionaries and lists of tensors."""
    if isinstance(value, Tensor):
        return value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
    if isinstance(value, dict):
        return {key: snapshot(item) for key, item in value.items()}
    return [snapshot(item) for item in value] if isinstance(value, list) else value


@dataclass(frozen=True)
class SaveState(Command):
    with_optimizer: bool

    def run(self, worker: Worker) -> Any:
        state = {
            "random": random_state(worker.flat.device),
            "learner": worker.learner.worker_state(),
            "optimizer": worker.learner.optimizer.state_dict() if self.with_optimizer else None,
        }
        return snapshot(state)


@dataclass(frozen=True)
class LoadState(Command):
    """Carry on from a saved state. What the state lacks starts afresh, on streams that no worker has used."""

    restarts: int
    state: dict[str, Any] | None
    inheritance: Any = None  # its part of `Learner.share_out`

    def run(self, worker: Worker) -> None:
        worker.info = replace(worker.info, restarts=self.restarts)
        seed_worker(worker.info, worker.seed)
        state = snapshot(self.state)
        worker.learner.load_worker_state(state and state["learner"])
        if self.inheritance is not None:
            worker.learner.inherit(self.inheritance)
        if state is not None:
            set_random_state(state["random"], worker.flat.device)
            if state["optimizer"] is not None:
                worker.learner.optimizer.load_state_dict(state["optimizer"])
