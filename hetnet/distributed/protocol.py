"""What the parallel strategies drive: the trainer protocol, and the hooks that the built-in trainer adds to it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hetnet.distributed.flat import FlatParameters
from hetnet.distributed.shared_memory import Allocate
from hetnet.settings.schedules import Clock, Steering
from hetnet.system.errors import BadInputError

Stat = dict[str, Any]
Moments = NDArray[np.float64]
MOMENTS = "running_sums"  # the key under which a batch's stat carries additions to `Learner.moments`


def means_of(totals: Mapping[str, Mapping[str, float]]) -> dict[str, float | None]:
    """From a stat's family of sums and counts, such as its `losses`."""
    return {name: total["sum"] / total["count"] if total["count"] else None for name, total in totals.items()}


class SharedState(NamedTuple):
    """What every worker is told before a batch."""

    epoch: int
    clock: Clock
    moments: Moments
    steering: Steering


class Gradient(NamedTuple):
    """Describes the gradient that one update has left in `flat.row`."""

    steps: float  # that it is summed over; 0 if there was nothing to learn from
    stat: Stat
    finite: bool  # whether its losses were finite


class Learner(ABC):
    """One process's share of the work. The defaults give the plain rule: sum, divide by the steps, step."""

    params: list[Tensor]
    optimizer: torch.optim.Optimizer
    updates_per_batch = 1
    default_schedule: str | None = None  # None leaves the optimizer's rate alone
    lrate: float | None = None  # wins over that schedule
    rate_factor = 1.0  # of the scheduled learning rate

    @cached_property
    def flat(self) -> FlatParameters:
        return FlatParameters(self.params)

    @property
    def max_grad_norm(self) -> float:
        """0 is no clipping."""
        return 0.0

    @abstractmethod
    def run_batch(self, epoch: int) -> tuple[Any, Stat]:
        """Gather a batch; `stat["num_steps"]` counts it."""

    @abstractmethod
    def gradients(self, batch: Any, pooled: Stat) -> Iterator[Gradient]:
        """Leave each update's gradient in `flat.row`, in turn. The parameters are stepped between two of them.

        `pooled` is the stat of `run_batch`, summed over the workers that learn in lockstep.
        """

    def update_alone(self, batch: Any, pooled: Stat) -> list[tuple[Gradient, float]] | None:
        """With no other worker: make all of the batch's updates, optimizer steps included, if there is a quick way.

        Returns each one's gradient and its norm, or None if nothing was done.
        """
        return None

    def moments(self) -> Moments:
        """The normalizers' running moments, as totals that workers merge by adding."""
        return np.zeros(0)

    def adopt(self, shared_state: SharedState) -> None:  # noqa: B027
        """Apply the master's clock, running moments and steering."""

    def steer(self, steering: Steering, stat: Stat, progress: float) -> Steering:
        """Called in the master with each batch's stat. Returns the steering for the batches that follow."""
        return steering

    def worker_state(self) -> dict[str, Any] | None:
        """What this worker needs, beyond its random state, to carry on exactly."""
        return None

    def load_worker_state(self, state: dict[str, Any] | None) -> None:  # noqa: B027
        """Restore a `worker_state`. With None, start afresh."""

    def share_out(self, states: list[dict[str, Any]], count: int) -> list[Any]:
        """For each of `count` workers that start afresh, what it can `inherit` from other workers' states."""
        return [None] * count

    def inherit(self, inheritance: Any) -> None:  # noqa: B027
        """Take a part of `share_out`."""

    def join_worker(self, allocate: Allocate) -> None:  # noqa: B027
        """Called once a worker drives it. Memory from `allocate` outlasts the worker, for the one that replaces it."""

    def notice_changes(self) -> None:  # noqa: B027
        """Called in the master before training goes on, since a callback may have changed the learner."""

    def after_step(self) -> None:  # noqa: B027
        """Called after the optimizer's step. Changes to the parameters made here are shared along with it."""

    def upgrade(self, state: dict[str, Any]) -> dict[str, Any]:
        """A strategy's `state_dict`, perhaps from an earlier release, in today's form."""
        return state

    def close(self) -> None:  # noqa: B027
        """Release environments and the like."""


class UserLearner(Learner):
    """A user's own trainer object, which has only the four members of the protocol."""

    def __init__(self, trainer: Any) -> None:
        required = "params", "optimizer", "run_batch", "compute_grad"
        if missing := [name for name in required if not hasattr(trainer, name)]:
            raise BadInputError(f"trainer_maker returned a {type(trainer).__name__} without {', '.join(missing)}")
        self.trainer = trainer
        self.params = list(trainer.params)
        self.optimizer = trainer.optimizer
        if not self.params:
            raise BadInputError(
                "the trainer's params is empty; give it a list, since a generator can be read only once"
            )

    def run_batch(self, epoch: int) -> tuple[Any, Stat]:
        batch, stat = self.trainer.run_batch(epoch)
        if "num_steps" not in stat:
            raise BadInputError('run_batch must return (batch, stat), with the batch\'s size in stat["num_steps"]')
        stat = _plain(stat)
        return (batch, stat["num_steps"]), stat

    def gradients(self, batch: Any, pooled: Stat) -> Iterator[Gradient]:
        users_batch, steps = batch
        self.flat.clear_gradients()
        stat = _plain(self.trainer.compute_grad(users_batch) or {})
        self.flat.gather_gradients()
        stat.pop("num_steps", None)  # run_batch has counted them
        # The protocol has no other way to say which stats are losses.
        losses = [value for name, value in stat.items() if "loss" in str(name) and isinstance(value, float)]
        yield Gradient(steps, stat, all(map(math.isfinite, losses)))


def _plain(stat: Mapping[str, Any]) -> Stat:
    """Tensors as numbers and arrays, so that no graph or device memory travels with a stat."""

    def convert(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.item() if value.dim() == 0 else value.detach().cpu().numpy().copy()
        return _plain(value) if isinstance(value, Mapping) else value

    return {key: convert(value) for key, value in stat.items()}


def add_stats(stats: Iterable[Stat]) -> Stat:
    """Numbers and arrays are summed, lists joined, dictionaries added key by key; of text, the first is kept."""
    by_key: dict[str, list[Any]] = {}
    for stat in stats:
        for key, value in stat.items():
            by_key.setdefault(key, []).append(value)
    return {key: values[0] if len(values) == 1 else _added(values) for key, values in by_key.items()}


def _added(values: list[Any]) -> Any:
    if not (given := [value for value in values if value is not None]):
        return None
    if isinstance(given[0], dict):
        return add_stats(given)
    return given[0] if isinstance(given[0], str) else reduce(add, given)
