"""Hogwild (Recht et al., 2011): workers write their steps straight into the shared parameters, with no lock."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from hetnet.distributed.dispatcher import Dispatcher, Exchange, LocalUpdate, Stepped
from hetnet.distributed.job import Job, ShouldStop, TrainResult
from hetnet.distributed.shared_memory import Layout
from hetnet.distributed.strategies.sync import MultiProcessTrainer
from hetnet.distributed.worker import Command, Worker
from hetnet.settings.config import Config
from hetnet.system.errors import warn
from hetnet.system.resources import machine_count


def _update_shared(worker: Worker, update: LocalUpdate) -> Stepped:
    # On a private copy: another worker's write in the middle of a backward pass would silently spoil it.
    worker.flat.write(worker.buffers["parameters"])
    stepped, change = update(worker)
    worker.buffers["parameters"].add_(change.to(worker.flat.dtype))
    return stepped


class SharedParameters(Exchange):
    def __init__(self, job: Job) -> None:
        self._parameters = job.buffers["parameters"].copy_(job.master.flat.read())

    def command(self, slot: int, update: LocalUpdate) -> tuple[Command, bool]:
        return partial(_update_shared, update=update), True

    def result(self) -> Tensor:
        return self._parameters


class HogwildTrainer(MultiProcessTrainer):
    """For several CPU workers on one machine. Elsewhere it says so, and trains in lockstep."""

    def __init__(self, config: Config, trainer_maker: Callable[[], Any]) -> None:
        self.workers_step = config.nprocesses > 1 and config.device == "cpu" and machine_count() == 1
        if not self.workers_step:
            warn("hogwild needs several CPU processes on one machine; training with sync instead")
        super().__init__(config, trainer_maker)

    def _layout(self, job: Job) -> Layout:
        return {} if self.workers_step else super()._layout(job)

    def _train(self, epoch: int, batches: int, should_stop: ShouldStop) -> TrainResult:
        if not self.workers_step:
            return super()._train(epoch, batches, should_stop)
        return Dispatcher(self.job, SharedParameters(self.job)).train(epoch, batches, should_stop)
