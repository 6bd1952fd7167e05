"""A method's own log probabilities, losses and metrics, gathered over its rounds and classes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from hetnet.communication.messages import Absorbed, Message
from hetnet.communication.noise import Choice
from hetnet_envs.support.records import constant


class Extras(NamedTuple):
    """Each tensor has a value for each agent, summed over the rounds."""

    log_prob: Tensor | None  # of the method's own choices
    entropy: Tensor | None
    losses: dict[str, Tensor]
    figures: dict[str, Tensor]
    metric_counts: dict[str, Tensor]  # how many values each metric's sum holds


def gather_extras(
    calls: Sequence[Sequence[Message | Absorbed]],
    choices: Sequence[list[Choice]],
    groups: Sequence[slice],
    like: Tensor,
) -> Extras:
    """Sum them up in the shape of `like`, `[batch, agents]`. `choices` and each of `calls` are indexed by group."""
    chosen: dict[str, Tensor] = {}
    losses: dict[str, Tensor] = {}
    metrics: dict[str, Tensor] = {}
    counts: dict[str, Tensor] = {}

    def add(totals: dict[str, Tensor], name: str, value: Tensor | float, group: slice) -> None:
        value, shape = torch.as_tensor(value, dtype=like.dtype, device=like.device), like[:, group].shape
        if value.dim() and value.shape not in (shape, (1, shape[1])):
            raise ValueError(f"{name} has the shape {list(value.shape)}, but must be [batch, agents] or one number")
        whole = value.expand(shape)
        if len(groups) > 1:
            whole = pad(whole, (group.start, like.shape[1] - group.stop))
        totals[name] = totals[name] + whole if name in totals else whole

    for index, group in enumerate(groups):
        for choice in choices[index]:
            add(chosen, "log_prob", choice.log_prob, group)
            add(chosen, "entropy", choice.entropy, group)
        for results in calls:
            for name, loss in results[index].losses.items():
                add(losses, name, loss, group)
            for name, metric in results[index].figures.items():
                add(metrics, name, metric.detach() if isinstance(metric, Tensor) else metric, group)
                add(counts, name, constant(1.0, like.dtype, like.device), group)
    return Extras(chosen.get("log_prob"), chosen.get("entropy"), losses, metrics, counts)
