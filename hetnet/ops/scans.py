"""Discounted sums along the time axis, from which returns and advantages are made."""

import torch
from torch import Tensor

from hetnet.ops import library


def sum_backward(terms: Tensor, carry: Tensor) -> Tensor:
    """S_t = terms_t + carry_t S_t+1, along the first axis."""
    if _served(terms, carry):
        return _running_sum(terms, carry, None)
    sums = [terms[-1]]
    for time in reversed(range(len(terms) - 1)):
        sums.append(terms[time] + carry[time] * sums[-1])
    return torch.stack(sums[::-1])


def sum_forward(terms: Tensor, carry: Tensor, before: Tensor) -> Tensor:
    """S_t = terms_t + carry_t S_t-1, where `before` is S of the step before the first."""
    if _served(terms, carry, before.expand_as(terms)):
        return _running_sum(terms, carry, before.expand_as(terms[0]).contiguous())
    sums = [before]
    for now, carried in zip(terms, carry, strict=True):
        sums.append(now + carried * sums[-1])
    return torch.stack(sums[1:])


def _served(*tensors: Tensor) -> bool:
    fits = all(tensor.shape == tensors[0].shape and not tensor.requires_grad for tensor in tensors)
    return fits and library.serves(*tensors)


def _running_sum(terms: Tensor, carry: Tensor, start: Tensor | None) -> Tensor:
    sums = terms.new_empty(terms.shape)
    library.call("running_sum", len(terms), terms[0].numel(), terms.contiguous(), carry.contiguous(), start, sums)
    return sums
