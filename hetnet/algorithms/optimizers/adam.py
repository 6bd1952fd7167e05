"""Adam (Kingma and Ba, 2015), with one kernel call for all parameters."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from hetnet.algorithms.optimizers import Uncompiled
from hetnet.algorithms.optimizers.sharing import share_out
from hetnet.ops import library

ELEMENT_COST = 16  # stepping one number takes as long as so many multiplications in a matrix product


class Adam(Uncompiled, torch.optim.Adam):
    """Its state is that of torch's Adam, which takes over for options that the kernel lacks."""

    def __init__(self, params: list[Tensor], lr: float) -> None:
        super().__init__(params, lr, fused=True)

    def step(self, closure: Any = None) -> Any:
        stepping = [[param for param in group["params"] if param.grad is not None] for group in self.param_groups]
        are_plain = all(param.grad.is_contiguous() for params in stepping for param in params)
        if closure is not None or not (are_plain and all(map(is_plain_adam, self.param_groups, stepping))):
            return super().step(closure)
        for group, params in zip(self.param_groups, stepping, strict=True):
            rows = [addresses(param, param.grad, self.state[param]) for param in params]
            share_out(partial(_call_kernel, group), rows, [ELEMENT_COST * row[0] for row in rows], self.threads)
            torch.autograd.graph.increment_version(params)
        return None


def addresses(param: Tensor, gradient: Any, state: dict[str, Any]) -> tuple[int, ...]:
    """An `AdamState` of `csrc/learning.h`."""
    if not state:
        state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(param), exp_avg_sq=torch.zeros_like(param))
    tensors = param, gradient, state["exp_avg"], state["exp_avg_sq"], state["step"]
    return param.numel(), *map(Tensor.data_ptr, tensors)


def _call_kernel(group: dict[str, Any], rows: list[tuple[int, ...]]) -> None:
    library.call("adam", len(rows), library.table_of(rows), group["lr"], *group["betas"], group["eps"])


def is_plain_adam(group: dict[str, Any], params: list[Any]) -> bool:
    if group["weight_decay"] or group["amsgrad"] or group["maximize"] or isinstance(group["lr"], Tensor):
        return False
    return library.serves(*params) and all(map(Tensor.is_contiguous, params))
