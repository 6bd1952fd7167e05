"""The masters of a `torchrun` job. With one machine every exchange is the identity, and no port is opened."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from hetnet.system.errors import BadInputError, TrainingError
from hetnet.system.resources import machine_count

Value = TypeVar("Value")


class Machines:
    def __init__(self) -> None:
        self.count = machine_count()
        self.rank = int(os.environ["RANK"]) if self.count > 1 else 0
        self._owns_group = self.count > 1 and not dist.is_initialized()
        if self._owns_group:
            self._collective(dist.init_process_group, "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")

    @property
    def leads(self) -> bool:
        """Rank 0 holds the server and writes the run."""
        return self.rank == 0

    def sum_(self, tensor: Tensor) -> Tensor:
        self._collective(dist.all_reduce, tensor)
        return tensor

    def sum_numbers(self, *numbers: float) -> list[float]:
        return self.sum_(torch.tensor(numbers, dtype=torch.float64)).tolist() if self.count > 1 else list(numbers)

    def sum_into_leader_(self, tensor: Tensor) -> Tensor:
        self._collective(dist.reduce, tensor, 0)
        return tensor

    def copy_leader_(self, tensor: Tensor) -> Tensor:
        self._collective(dist.broadcast, tensor, 0)
        return tensor

    def gather(self, value: Value) -> list[Value]:
        """Every machine's value, on every machine."""
        values = [value] * self.count
        self._collective(dist.all_gather_object, values, value)
        return values

    def from_leader(self, compute: Callable[[], Value]) -> Value:
        """Compute on rank 0 alone and share the result. Bad input is raised on every machine."""
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome = [compute()]
            except BadInputError as error:
                outcome = [error]
        self._collective(dist.broadcast_object_list, outcome, 0)
        if isinstance(outcome[0], BadInputError):
            raise outcome[0]
        return cast(Value, outcome[0])

    def close(self) -> None:
        if self._owns_group:
            dist.destroy_process_group()
            self._owns_group = False

    def _collective(self, operation: Callable[..., object], *arguments: Any) -> None:
        if self.count > 1:
            try:
                operation(*arguments)
            except RuntimeError as error:
                raise TrainingError(f"lost contact with another machine: {str(error).splitlines()[0]}") from error
