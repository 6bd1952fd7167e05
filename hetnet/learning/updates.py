"""`Update`: what an algorithm asks of one optimizer step, and the loss and logs that follow from it."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from hetnet.parallel.protocol import Stat
from hetnet.policies.channel.messages import NOTHING

HEADLINE_TERMS = ("policy_loss", "value_loss", "entropy", "approx_kl")  # these have keys of their own in the metrics


class Update(NamedTuple):
    """Each loss and figure has a value for each agent and step, `[time, envs, agents]`, or broadcasts to that."""

    losses: Mapping[str, Tensor]
    active: Tensor  # 1 where an agent acted; the rest is left out
    weights: Mapping[str, float] = NOTHING  # of the losses, 1 unless given; logs show them unweighted
    figures: Mapping[str, Tensor | float] = NOTHING  # only logged

    @property
    def steps(self) -> int:
        return self.active.shape[0] * self.active.shape[1]


def total_loss(update: Update) -> tuple[Tensor, Stat]:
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
    sums = (torch.stack([*(value.expand_as(active) for value in values), active]) * active).sum((1, 2, 3))
    weights = sums.new_tensor([update.weights.get(name, 1.0) for name in update.losses])
    *totals, count = sums.tolist()
    stat: Stat = {"scored_actions": count, "losses": {}, "figures": {}}
    for index, ((name, _), total) in enumerate(zip(terms, totals, strict=True)):
        if name in HEADLINE_TERMS:
            stat[name] = total
        else:
            stat["losses" if index < len(update.losses) else "figures"][name] = {"sum": total, "count": count}
    return sums[: len(weights)] @ weights / active.shape[2], stat
