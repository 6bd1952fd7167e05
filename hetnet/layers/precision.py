"""`--precision`: whether the factors of the hidden layers' products are rounded to bfloat16."""

import torch
from torch import nn

from hetnet import ops
from hetnet.layers.cells import Cell
from hetnet.ops import Linear


def has_fast_bfloat16(device: torch.device) -> bool:
    library = ops.loaded()
    return device.type == "cpu" and library is not None and library.has_bfloat16


def set_precision(network: nn.Module, precision: str, device: torch.device) -> str:
    """Set every hidden layer's precision. Returns "bf16" or "fp32", with `auto` resolved."""
    bfloat16 = precision == "bf16" or (precision == "auto" and has_fast_bfloat16(device))
    for module in network.modules():
        if isinstance(module, Cell) or (isinstance(module, Linear) and not module.exact):
            module.bfloat16_factors = bfloat16
    return "bf16" if bfloat16 else "fp32"
