"""`Update`: what an algorithm asks of one optimizer step, and the loss and logs that follow from it."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol, Self, TypeVar

import torch
from torch import Tensor

from hetnet.communication.messages import NOTHING
from hetnet.distributed.protocol import Gradient
from hetnet.settings.groups import LearningSettings


class Update(NamedTuple):
    """Each loss and figure has a value for each agent and step, `[time, envs, agents]`, or broadcasts to that."""

    losses: Mapping[str, Tensor]
    active: Tensor  # 1 where an agent acted; the rest is left out
    weights: Mapping[str, Tensor | float] = NOTHING  # of the losses, 1 unless given; logs show them unweighted
    figures: Mapping[str, Tensor | float] = NOTHING  # only logged

    @property
    def steps(self) -> int:
        return self.active.shape[0] * self.active.shape[1]


def sitting_out(active: Tensor) -> Update:
    """For a worker that has no share in an update."""
    return Update({}, active[:, :0])


class Copies(Protocol):
    @property
    def active(self) -> Tensor: ...

    def select(self, copies: Tensor) -> Self: ...


Batch = TypeVar("Batch", bound=Copies)


def minibatches(batch: Batch, settings: LearningSettings) -> Iterator[Batch | None]:
    """Each is a choice of copies, so that memory runs through each one's steps in order. Some may be None."""
    for _ in range(settings.ppo_epochs):
        if settings.minibatches == 1:
            yield batch
            continue
        order = torch.randperm(batch.active.shape[1], device=batch.active.device)
        for copies in order.tensor_split(settings.minibatches):
            yield batch.select(copies) if len(copies) else None


class Totals(NamedTuple):
    """An update's terms, summed over its steps and still on their device."""

    steps: int
    losses: list[str]
    figures: list[str]
    sums: Tensor  # of each loss, of each figure, of the actions that were scored, and the total loss

    def gradient(self) -> Gradient:
        if not self.steps:
            return Gradient(0, {}, finite=True)
        *totals, count, loss = self.sums.tolist()
        means = ({"sum": total, "count": count} for total in totals)
        stat = {
            "losses": dict(zip(self.losses, means, strict=False)),
            "figures": dict(zip(self.figures, means, strict=True)),
        }
        return Gradient(self.steps, stat, math.isfinite(loss))


def total_loss(update: Update) -> tuple[Tensor, Totals]:
    """Summed over steps but averaged over the team, so that a gradient's size does not grow with the team's."""
    active = update.active
    terms = [*update.losses.items(), *update.figures.items()]
    values = [torch.as_tensor(value, dtype=active.dtype, device=active.device) for _, value in terms]
    for (name, _), value in zip(terms, values, strict=True):
        if value.dim() and (
            value.dim() != 3 or any(a not in (1, b) for a, b in zip(value.shape, active.shape, strict=True))
        ):
            raise ValueError(
                f"{name} has the shape {list(value.shape)}, but must be [time, envs, agents] or one number"
            )
    sums = [(value * active).sum() for value in values]
    weighted = [update.weights.get(name, 1.0) * total for name, total in zip(update.losses, sums, strict=False)]
    loss = sum(weighted, active.new_zeros(())) / active.shape[2]
    logged = torch.stack([*sums, active.sum(), loss]).detach()
    return loss, Totals(update.steps, list(update.losses), list(update.figures), logged)
