"""Warehouse: a parameter server that sums pushes by version, and bounds how stale a worker's version may be."""

import torch
from torch import Tensor

from hetnet.distributed.parameter_server import Answer, Server, ServerStrategy


class WarehouseServer(Server):
    """A worker's version rises by one with each of its pushes. The current version is the highest so far."""

    def __init__(self, parameters: Tensor, versions: int, average_every: int, version: int = 0) -> None:
        self.version = version
        self._window, self._average_every = versions, average_every
        self._base = parameters  # the start, and the sums that have left the window
        self._sums: dict[int, Tensor] = {}
        self._versions: dict[int, int] = {}
        self._replicas: dict[int, Tensor] = {}  # what each worker holds, as of its last answer
        self._means: dict[int, Tensor] = {}  # the average that a busy worker has yet to take on

    def parameters(self) -> Tensor:
        return sum(self._sums.values(), self._base)

    def join(self, slot: int) -> Answer:
        self._versions[slot] = self.version
        self._means.pop(slot, None)
        return self._replace(slot, self.parameters())

    def report(self, slot: int, change: Tensor | None) -> Answer:
        assert change is not None
        version = self._versions[slot] = self._versions[slot] + 1
        advanced, self.version = version > self.version, max(version, self.version)
        self._sums[version] = self._sums.get(version, 0) + change
        for old in [old for old in self._sums if old <= self.version - self._window]:
            self.add(self._sums.pop(old))
        if version not in self._sums:
            return self.join(slot)
        seen = self._replicas[slot] = self._replicas[slot] + change
        if advanced and version % self._average_every == 0:
            mean = torch.stack(list(self._replicas.values())).mean(0)
            self._means = dict.fromkeys(self._replicas, mean)
            return self._replace(slot, self._means.pop(slot))
        if slot in self._means:  # this push was under way when the mean was taken, so it stays on top
            return self._replace(slot, self._means.pop(slot) + change)
        self._replicas[slot] = self.parameters()
        return Answer("change", self._replicas[slot] - seen)

    def add(self, change: Tensor) -> None:
        self._base = self._base + change

    def _replace(self, slot: int, parameters: Tensor) -> Answer:
        self._replicas[slot] = parameters
        return Answer("whole", parameters)


class WarehouseTrainer(ServerStrategy):
    """The server keeps `config.versions` sums, and averages the replicas every `config.average_every` versions."""

    _warehouse: WarehouseServer | None = None  # the last epoch's, whose versions the next one counts on from

    def _make_server(self, parameters: Tensor) -> Server:
        version = self._warehouse.version if self._warehouse else 0
        self._warehouse = WarehouseServer(parameters, self.config.versions, self.config.average_every, version)
        return self._warehouse
