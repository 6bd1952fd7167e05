"""Downpour (Dean et al., 2012): replicas push their summed changes, and pull fresh parameters, each at a set pace."""

from torch import Tensor

from hetnet.distributed.parameter_server import Answer, Server, ServerStrategy


class DownpourServer(Server):
    def __init__(self, parameters: Tensor, n_push: int, n_pull: int) -> None:
        self._parameters, self._n_push, self._n_pull = parameters, n_push, n_pull
        self._updates: dict[int, int] = {}

    def parameters(self) -> Tensor:
        return self._parameters

    def join(self, slot: int) -> Answer:
        self._updates[slot] = 0
        return Answer("whole", self._parameters)

    def wants_push(self, slot: int) -> bool:
        return (self._updates[slot] + 1) % self._n_push == 0

    def report(self, slot: int, change: Tensor | None) -> Answer | None:
        self._updates[slot] += 1
        if change is not None:
            self.add(change)
        return Answer("whole", self._parameters) if self._updates[slot] % self._n_pull == 0 else None

    def add(self, change: Tensor) -> None:
        self._parameters = self._parameters + change  # not in place: answers refer to the old tensor


class DownpourTrainer(ServerStrategy):
    """Each worker pushes every `config.n_push` updates and pulls every `config.n_pull`."""

    def _make_server(self, parameters: Tensor) -> Server:
        return DownpourServer(parameters, self.config.n_push, self.config.n_pull)
