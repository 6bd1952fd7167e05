"""Averaging and clipping a flat gradient in one pass."""

import numpy as np
import torch
from torch import Tensor

from hetnet.ops import library


def clip_gradient(gradient: Tensor, steps: float, max_norm: float) -> float:
    """Divide a vector by `steps` and clip it, in place. Returns its norm after dividing and before clipping."""
    if library.serves(gradient) and gradient.is_contiguous():
        library.call("clip_gradient", len(gradient), steps, max_norm, gradient, found := library.Table(np.zeros(1)))
        return float(found.array[0])
    norm = float(torch.linalg.vector_norm(gradient.div_(steps), dtype=torch.float64))
    if 0 < max_norm < norm:
        gradient.mul_(max_norm / norm)
    return norm
