"""`Update`: what an algorithm asks of one optimizer step, and the loss and logs that follow from it."""

import math
from collections.abc import Iterator, Mapping
from operator import methodcaller
from typing import NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from hetnet.communication.messages import NOTHING
from hetnet.distributed.protocol import Gradient
from hetnet.settings.groups import LearningSettings
from hetnet_envs.support.records import map_tensors


class Update(NamedTuple):
    """Each loss and metric has a value for each agent and step, `[time, envs, agents]`, or broadcasts to that."""

    losses: Mapping[str, Tensor]
    active: Tensor  # 1 where an agent acted; the rest is left out
    weights: Mapping[str, Tensor | float] = NOTHING  # of the losses, 1 unless given; logs show them unweighted
    figures: Mapping[str, Tensor | float] = NOTHING  # metrics, which are only logged

    @property
    def steps(self) -> int:
        return self.active.shape[0] * self.active.shape[1]


def sitting_out(active: Tensor) -> Update:
    """An empty update, for a worker that has no data in this one."""
    return Update({}, active[:, :0])


class Steps(Protocol):
    @property
    def active(self) -> Tensor: ...


Batch = TypeVar("Batch", bound=Steps)


def minibatches(batch: Batch, settings: LearningSettings) -> Iterator[Batch | None]:
    """Split the batch by environment, so that each one's steps stay in order. An empty minibatch is None."""
    for _ in range(settings.ppo_epochs):
        if settings.minibatches == 1:
            yield batch
            continue
        order = torch.randperm(batch.active.shape[1], device=batch.active.device)
        for envs in order.tensor_split(settings.minibatches):
            yield map_tensors(methodcaller("index_select", 1, envs), batch) if len(envs) else None


class Totals(NamedTuple):
    """An update's terms, summed over its steps and still on their device."""

    steps: int
    losses: list[str]
    metrics: list[str]
    sums: Tensor  # of each loss, of each metric, of the actions that were scored, and the total loss
    touched: tuple[bool, ...] = ()  # for each parameter, whether it has a gradient

    def gradient(self) -> Gradient:
        if not self.steps:
            return Gradient(0, {}, finite=True)
        *totals, count, loss = self.sums.tolist()
        means = ({"sum": total, "count": count} for total in totals)
        stat = {
            "losses": dict(zip(self.losses, means, strict=False)),
            "figures": dict(zip(self.metrics, means, strict=True)),
        }
        return Gradient(self.steps, stat, math.isfinite(loss))


def total_loss(update: Update) -> tuple[Tensor, Totals]:
    """Summed over steps but averaged over the team, so that a gradient's size does not grow with the team's."""
    active = update.active
    terms = [*update.losses.items(), *update.figures.items()]
    values = [torch.as_tensor(value, dtype=active.dtype, device=active.device) for _, value in terms]
    for (name, _), value in zip(terms, values, strict=True):
        broadcasts = all(size in (1, full) for size, full in zip(value.shape, active.shape, strict=False))
        if value.dim() not in (0, 3) or not broadcasts:
            shape = list(value.shape)
            raise ValueError(f"{name} has the shape {shape}, but must be [time, envs, agents] or one number")
    sums = [(value * active).sum() for value in values]
    weighted = [update.weights.get(name, 1.0) * total for name, total in zip(update.losses, sums, strict=False)]
    loss = sum(weighted, active.new_zeros(())) / active.shape[2]
    logged = torch.stack([*sums, active.sum(), loss]).detach()
    return loss, Totals(update.steps, list(update.losses), list(update.figures), logged)
