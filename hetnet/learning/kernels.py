"""The compiled kernels of learning, each beside its twin in plain torch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hetnet import native
from hetnet.learning.losses import clipped_surrogate_loss
from hetnet.learning.uncompiled import Uncompiled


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


def clipped_surrogate(log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor, clip_ratio: float) -> Tensor:
    if _served(log_prob.detach(), old_log_prob, advantage):
        return _ClippedSurrogate.apply(log_prob, old_log_prob, advantage, clip_ratio)  # type: ignore[no-any-return]
    return clipped_surrogate_loss(log_prob, old_log_prob, advantage, clip_ratio)


class Adam(Uncompiled, torch.optim.Adam):
    """Torch's, which is its twin and has the same state."""

    def __init__(self, params: list[Tensor], lr: float) -> None:
        super().__init__(params, lr, fused=True)

    def step(self, closure: Any = None) -> Any:
        stepping = [[param for param in group["params"] if param.grad is not None] for group in self.param_groups]
        if closure is not None or not all(map(_is_plain_adam, self.param_groups, stepping)):
            return super().step(closure)
        for group, params in zip(self.param_groups, stepping, strict=True):
            table = np.array([self._addresses(param) for param in params], np.int64)
            native.call("adam", len(table), native.Table(table), group["lr"], *group["betas"], group["eps"])
            torch.autograd.graph.increment_version(params)
        return None

    def _addresses(self, param: Any) -> tuple[int, ...]:
        if not (state := self.state[param]):
            state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(param), exp_avg_sq=torch.zeros_like(param))
        tensors = param, param.grad, state["exp_avg"], state["exp_avg_sq"], state["step"]
        return param.numel(), *map(Tensor.data_ptr, tensors)


def _is_plain_adam(group: dict[str, Any], params: list[Any]) -> bool:
    if group["weight_decay"] or group["amsgrad"] or group["maximize"] or isinstance(group["lr"], Tensor):
        return False
    return native.serves(*params) and all(param.is_contiguous() and param.grad.is_contiguous() for param in params)


def _served(*tensors: Tensor) -> bool:
    return native.serves(*tensors) and all(it.shape == tensors[0].shape and not it.requires_grad for it in tensors)


def _running_sum(terms: Tensor, carry: Tensor, start: Tensor | None) -> Tensor:
    sums = terms.new_empty(terms.shape)
    native.call("running_sum", len(terms), terms[0].numel(), terms.contiguous(), carry.contiguous(), start, sums)
    return sums


class _ClippedSurrogate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor, clip_ratio: float) -> Tensor:
        loss, slope = log_prob.new_empty(log_prob.shape), log_prob.new_empty(log_prob.shape)
        inputs = map(Tensor.contiguous, (log_prob, old_log_prob, advantage))
        native.call("clipped_surrogate", loss.numel(), clip_ratio, *inputs, loss, slope)
        ctx.save_for_backward(slope)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        return grad * ctx.saved_tensors[0], None, None, None
