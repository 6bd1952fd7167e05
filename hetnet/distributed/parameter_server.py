"""Training against a parameter server, which lives in the master. `downpour` and `warehouse` each supply one."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from hetnet.distributed.dispatcher import Dispatcher, Exchange, LocalUpdate, Stepped
from hetnet.distributed.job import Job, ShouldStop, TrainResult
from hetnet.distributed.shared_memory import Layout
from hetnet.distributed.strategies.strategy import Strategy
from hetnet.distributed.worker import Command, Worker

Kind = Literal["whole", "change"]


class Answer(NamedTuple):
    kind: Kind  # a whole model replaces the replica, with its unpushed change kept on top; a change is added to it
    values: Tensor


class Server(ABC):
    """Bookkeeping alone, on float64 vectors. Workers are known by their slots."""

    @abstractmethod
    def parameters(self) -> Tensor:
        """The start plus every push."""

    @abstractmethod
    def join(self, slot: int) -> Answer:
        """The parameters that a new worker starts from."""

    def wants_push(self, slot: int) -> bool:
        """Whether the worker should push after its next update."""
        return True

    @abstractmethod
    def report(self, slot: int, change: Tensor | None) -> Answer | None:
        """Note a worker's update, with `change` if it was asked to push. Returns what it is to get back."""

    @abstractmethod
    def add(self, change: Tensor) -> None:
        """Apply a change that needs no answer: a leaving worker's last, or another machine's."""


def _push(worker: Worker) -> None:
    worker.buffers["pushes"][worker.slot] = 0 if worker.unpushed is None else worker.unpushed
    worker.unpushed = None


def _update_replica(worker: Worker, update: LocalUpdate, answer: Kind | None, push: bool) -> Stepped:
    """`answer` says what waits in the worker's row of the answers."""
    values = worker.buffers["answers"][worker.slot]
    if answer == "whole":
        worker.flat.write(values if worker.unpushed is None else values + worker.unpushed)
    elif answer == "change":
        worker.flat.write(values + worker.flat.read().cpu())
    stepped, change = update(worker)
    worker.unpushed = change if worker.unpushed is None else worker.unpushed.add_(change)
    if push:
        _push(worker)
    return stepped


class ServerExchange(Exchange):
    """A push is read only once its worker has answered, so it is applied whole and once, or not at all.

    On several machines, rank 0's server is the true one. Each other master answers its own workers from a copy,
    passes their pushes on, and takes over what the true server then holds, so no worker waits for the network.
    """

    def __init__(self, job: Job, server: Server) -> None:
        self.job, self.server = job, server
        self._exchanged = server.parameters()  # as of the last trade with other machines
        self._answers: dict[int, Answer | None] = {}
        for slot in range(job.config.nprocesses):
            self.join(slot)

    def join(self, slot: int) -> None:
        self._answers[slot] = self.server.join(slot)

    def command(self, slot: int, update: LocalUpdate) -> tuple[Command, bool]:
        answer = self._answers.pop(slot)
        if answer is not None:
            self.job.buffers["answers"][slot] = answer.values
        kind, push = answer.kind if answer else None, self.server.wants_push(slot)
        return partial(_update_replica, update=update, answer=kind, push=push), answer is not None

    def updated(self, slot: int) -> None:
        change = self.job.buffers["pushes"][slot] if self.server.wants_push(slot) else None
        self._answers[slot] = self.server.report(slot, change)

    def flush(self, slots: list[int]) -> None:
        for slot in self.job.pool.ask(dict.fromkeys(slots, _push)):
            self.server.add(self.job.buffers["pushes"][slot])

    def trade(self) -> None:
        machines = self.job.machines
        if machines.count == 1:
            return
        here = self.server.parameters()
        unsent = torch.zeros_like(here) if machines.leads else here - self._exchanged
        self._exchanged = machines.copy_leader_(here + machines.sum_into_leader_(unsent))
        self.server.add(self._exchanged - here)

    def result(self) -> Tensor:
        return self.server.parameters()


class ServerStrategy(Strategy):
    """Each call to `train` gets a new server, which starts from the master's parameters."""

    workers_step = True

    @abstractmethod
    def _make_server(self, parameters: Tensor) -> Server: ...

    def _layout(self, job: Job) -> Layout:
        rows = (job.config.nprocesses, job.master.flat.size), torch.float64
        return {"pushes": rows, "answers": rows}

    def _train(self, epoch: int, batches: int, should_stop: ShouldStop) -> TrainResult:
        server = self._make_server(self.job.master.flat.read().double().cpu())
        return Dispatcher(self.job, ServerExchange(self.job, server)).train(epoch, batches, should_stop)
