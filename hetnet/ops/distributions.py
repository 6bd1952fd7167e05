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
        return _Categorical.apply(logits, choice.long())  # type: ignore[no-any-return]
    log_probs = logits.log_softmax(-1)
    return log_probs.gather(-1, choice[..., None].long()).squeeze(-1), -(log_probs.exp() * log_probs).sum(-1)


def score_gaussian(means: Tensor, log_deviation: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
    """The sample's log density, and the entropy, each summed over the last axis."""
    fits = sample.shape == means.shape and log_deviation.shape == means.shape[-1:] and not sample.requires_grad
    if fits and library.serves(means, log_deviation, sample):
        return _Gaussian.apply(means, log_deviation, sample)  # type: ignore[no-any-return]
    distance = (sample - means) / log_deviation.exp()
    log_prob = -(distance.square() / 2 + log_deviation + LOG_SQRT_2PI).sum(-1)
    return log_prob, (0.5 + log_deviation + LOG_SQRT_2PI).sum().expand_as(log_prob)


def _call_score(kernel: str, ctx: Any, *tensors: Tensor) -> tuple[Tensor, Tensor]:
    first, *others = map(Tensor.contiguous, tensors)
    scores = first.new_empty(first.shape[:-1]), first.new_empty(first.shape[:-1])
    ctx.form = scores[0].numel(), first.shape[-1]
    library.call(kernel, *ctx.form, first, *others, *scores)
    ctx.save_for_backward(first, *others)
    return scores


class _Categorical(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, choice: Tensor) -> Any:
        return _call_score("categorical_score", ctx, logits, choice)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> Any:
        saved = ctx.saved_tensors
        of_logits = torch.empty_like(saved[0])
        library.call("categorical_score_backward", *ctx.form, *saved, *map(Tensor.contiguous, grads), of_logits)
        return of_logits, None


class _Gaussian(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, means: Tensor, log_deviation: Tensor, sample: Tensor) -> Any:
        return _call_score("gaussian_score", ctx, means, log_deviation, sample)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> Any:
        saved = ctx.saved_tensors
        of_inputs = torch.empty_like(saved[0]), torch.empty_like(saved[1])
        library.call("gaussian_score_backward", *ctx.form, *saved, *map(Tensor.contiguous, grads), *of_inputs)
        return *of_inputs, None
