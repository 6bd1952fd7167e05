"""Adam (Kingma and Ba, 2015), with one kernel call for all parameters."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from hetnet.algorithms.optimizers import Uncompiled
from hetnet.ops import library


class Adam(Uncompiled, torch.optim.Adam):
    """Its state is that of torch's Adam, which takes over for options that the kernel lacks."""

    def __init__(self, params: list[Tensor], lr: float) -> None:
        super().__init__(params, lr, fused=True)

    def step(self, closure: Any = None) -> Any:
        stepping = [[param for param in group["params"] if param.grad is not None] for group in self.param_groups]
        if closure is not None or not all(map(_is_plain_adam, self.param_groups, stepping)):
            return super().step(closure)
        for group, params in zip(self.param_groups, stepping, strict=True):
            table = np.array([self._addresses(param) for param in params], np.int64)
            library.call("adam", len(table), library.Table(table), group["lr"], *group["betas"], group["eps"])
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
    return library.serves(*params) and all(param.is_contiguous() and param.grad.is_contiguous() for param in params)
