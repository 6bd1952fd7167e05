"""Where trials may run: a share of the cores, or a place on a GPU."""

import itertools
from typing import NamedTuple

from hetnet.settings.config import Config


class Slot(NamedTuple):
    number: int
    device: str
    cores: int


class Slots:
    def __init__(self, cores: int, gpus: int, per_gpu: int) -> None:
        self._cores, self._gpus, self._per_gpu = cores, gpus, per_gpu
        self._taken: list[Slot] = []

    def take(self, config: Config) -> Slot | None:
        """None if the trial must wait. One that wants more than all the cores runs alone."""
        if config.device == "cpu":
            device, cores = "cpu", min(config.nprocesses, self._cores)
            if sum(slot.cores for slot in self._taken) + cores > self._cores:
                return None
        else:
            allowed = [f"cuda:{index}" for index in range(self._gpus)] if config.device == "cuda" else [config.device]
            device, cores = min(allowed, key=self._load), 0
            if self._load(device) >= self._per_gpu:
                return None
        number = next(number for number in itertools.count() if all(slot.number != number for slot in self._taken))
        self._taken.append(Slot(number, device, cores))
        return self._taken[-1]

    def may_be_free(self) -> bool:
        """False while trials on the CPU have all its cores."""
        return sum(slot.cores for slot in self._taken) < self._cores or self._gpus > 0

    def release(self, slot: Slot) -> None:
        self._taken.remove(slot)

    def _load(self, device: str) -> int:
        return sum(slot.device == device for slot in self._taken)
