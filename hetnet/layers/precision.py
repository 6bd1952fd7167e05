"""`--precision`: whether the factors of the hidden layers' products are rounded to bfloat16."""

import time
from functools import cache

import torch
from torch import nn

from hetnet import ops
from hetnet.layers.cells import Cell
from hetnet.ops import Linear

LEAST_SPEED_UP, TRIALS = 1.05, 20


def has_fast_bfloat16(device: torch.device) -> bool:
    library = ops.loaded()
    return device.type == "cpu" and library is not None and library.has_bfloat16


def chosen_precision(precision: str, device: torch.device, earlier: str | None = None) -> str:
    """Either bf16 or fp32. Under `auto`, a resumed run keeps its `earlier` choice if this CPU can follow it."""
    if precision != "auto":
        return precision
    if not has_fast_bfloat16(device):
        return "fp32"
    return earlier or ("bf16" if _speed_up_of_bfloat16() > LEAST_SPEED_UP else "fp32")


@cache
def _speed_up_of_bfloat16() -> float:
    """Timed, since some CPUs that have the instructions are slower with them. Other processes' time is not counted."""
    inputs, weight, gradient = torch.ones(1024, 64, requires_grad=True), torch.ones(128, 64), torch.ones(1024, 128)
    weight.requires_grad_()

    def seconds(bfloat16: bool) -> float:
        began = time.thread_time()
        with torch.enable_grad():
            torch.autograd.grad(ops.dense(inputs, weight, bfloat16=bfloat16), [inputs, weight], gradient)
        return time.thread_time() - began

    in_float32, in_bfloat16 = zip(*((seconds(False), seconds(True)) for _ in range(TRIALS)), strict=True)
    return float(min(in_float32) / min(in_bfloat16))


def set_precision(network: nn.Module, precision: str) -> None:
    """Set every hidden layer's precision."""
    for module in network.modules():
        if isinstance(module, Cell) or (isinstance(module, Linear) and not module.exact):
            module.bfloat16_factors = precision == "bf16"
