"""Hogwild (Recht et al., 2011): workers write their steps straight into the shared parameters, with no lock."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from hetnet.distributed.dispatcher import Dispatcher, Exchange, LocalUpdate, Stepped
from hetnet.distributed.job import Job, ShouldStop, TrainResult
from hetnet.distributed.shared_memory import Layout
from hetnet.distributed.strategies.sync import MultiProcessTrainer
from hetnet.distributed.worker import Command, Worker
from hetnet.settings.config import Config
from hetnet.system.resources import machine_count


@dataclass(frozen=True)
class SharedUpdate(Command):
    update: LocalUpdate

    def run(self, worker: Worker) -> Stepped:
        # On a private copy: another worker's write in the middle of a backward pass would silently spoil it.
        worker.flat.write(worker.buffers["parameters"])
        stepped, change = self.update.run(worker)
        worker.buffers["parameters"].add_(change.to(worker.flat.dtype))
        return stepped


class SharedParameters(Exchange):
    def __init__(self, job: Job) -> None:
        self._parameters = job.buffers["parameters"].copy_(job.master.flat.read())

    def command(self, slot: int, update: LocalUpdate) -> tuple[Command, bool]:
        return SharedUpdate(update), True

    def result(self) -> Tensor:
        return self._parameters


class HogwildTrainer(MultiProcessTrainer):
    """For several CPU workers on one machine. Elsewhere it says so, and trains in lockstep."""

    def __init__(self, config: Config, trainer_maker: Callable[[], Any]) -> None:
        self.workers_step = config.nprocesses > 1 and config.device == "cpu" and machine_count() == 1
        if not self.workers_step:
            logging.getLogger("hetnet").warning(
                "warning: hogwild needs several CPU processes on one machine; training with sync instead"
            )
        super().__init__(config, trainer_maker)

    def _layout(self, job: Job) -> Layout:
        return {} if self.workers_step else super()._layout(job)

    def _train(self, epoch: int, batches: int, should_stop: ShouldStop) -> TrainResult:
        if not self.workers_step:
            return super()._train(epoch, batches, should_stop)
        return Dispatcher(self.job, SharedParameters(self.job)).train(epoch, batches, should_stop)
