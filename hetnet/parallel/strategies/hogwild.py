"""Hogwild (Recht et al., 2011): workers write their steps straight into the shared parameters, with no lock."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from hetnet.parallel.dispatcher import AsynchronousTrainer, LocalUpdate, Stepped
from hetnet.parallel.strategies.sync import MultiProcessTrainer
from hetnet.parallel.worker import Command, Worker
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


class HogwildTrainer(AsynchronousTrainer):
    """For several CPU workers on one machine. Elsewhere it says so, and gives a `MultiProcessTrainer`."""

    def __new__(cls, config: Config, trainer_maker: Callable[[], Any]) -> Any:
        if config.nprocesses > 1 and config.device == "cpu" and machine_count() == 1:
            return super().__new__(cls)
        logging.getLogger("hetnet").warning(
            "warning: hogwild needs several CPU processes on one machine; training with sync instead"
        )
        return MultiProcessTrainer(config, trainer_maker)

    def _begin(self) -> None:
        self._buffers["parameters"].copy_(self._master.flat.read())

    def _command(self, slot: int, update: LocalUpdate) -> tuple[Command, bool]:
        return SharedUpdate(update), True

    def _result(self) -> Tensor:
        return self._buffers["parameters"]
