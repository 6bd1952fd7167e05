"""Sampling and scoring actions. Logits and means are `[..., options]`."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hetnet.ops import library

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


@torch.no_grad()
def draw(logits: Tensor) -> Tensor:
    """A sample of the categorical: how many of the cumulative probabilities a uniform number reaches."""
    uniform = torch.rand(logits.shape[:-1], dtype=logits.dtype, device=logits.device)
    if library.serves(logits):
        choice = torch.empty_like(uniform, dtype=torch.long)
        library.call("categorical_sample", choice.numel(), logits.shape[-1], logits.contiguous(), uniform, choice)
        return choice
    cumulative = logits.softmax(-1).cumsum(-1)
    total = cumulative[..., -1:]  # not quite 1; a number beyond it would pick a forbidden last choice
    return (cumulative <= uniform[..., None] * total).sum(-1)


def score_categorical(logits: Tensor, choice: Tensor) -> tuple[Tensor, Tensor]:
    """The choice's log probability, and the entropy."""
    if library.serves(logits) and choice.shape == logits.shape[:-1]:
        return _Score.apply("categorical", logits, choice.long())  # type: ignore[no-any-return]
    log_probs = logits.log_softmax(-1)
    return log_probs.gather(-1, choice[..., None].long()).squeeze(-1), -(log_probs.exp() * log_probs).sum(-1)


def score_gaussian(means: Tensor, log_deviation: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
    """The sample's log density, and the entropy, each summed over the last axis."""
    fits = sample.shape == means.shape and log_deviation.shape == means.shape[-1:] and not sample.requires_grad
    if fits and library.serves(means, log_deviation, sample):
        return _Score.apply("gaussian", means, log_deviation, sample)  # type: ignore[no-any-return]
    distance = (sample - means) / log_deviation.exp()
    log_prob = -(distance.square() / 2 + log_deviation + LOG_SQRT_2PI).sum(-1)
    return log_prob, (0.5 + log_deviation + LOG_SQRT_2PI).sum().expand_as(log_prob)


class _Score(torch.autograd.Function):
    """`tensors` are the distribution's parameters, then the sample."""

    @staticmethod
    def forward(ctx: Any, distribution: str, *tensors: Tensor) -> Any:
        first, *others = map(Tensor.contiguous, tensors)
        scores = first.new_empty(first.shape[:-1]), first.new_empty(first.shape[:-1])
        ctx.kernel, ctx.form = f"{distribution}_score", (scores[0].numel(), first.shape[-1])
        library.call(ctx.kernel, *ctx.form, first, *others, *scores)
        ctx.save_for_backward(first, *others)
        return scores

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> Any:
        saved = ctx.saved_tensors
        of_parameters = [torch.empty_like(parameter) for parameter in saved[:-1]]
        library.call(f"{ctx.kernel}_backward", *ctx.form, *saved, *map(Tensor.contiguous, grads), *of_parameters)
        return None, *of_parameters, None
