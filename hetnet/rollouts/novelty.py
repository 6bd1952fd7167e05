"""`--novelty`: a bonus for observations that are rare in the batch, which spreads the team over what it can reach.

With x standardized over the batch, and y a sample of the same class's observations:

    density(x) = mean over y of 1 / (|x - y|^2 / features + NEAR),    bonus = -log density, standardized

That rewards the entropy of the states visited (Hazan et al., 2019). The kernel is that of Badia et al. (2020).
"""

import math

import torch
from torch import Tensor

NEAR = 0.02  # the squared distance below which two observations count as the same; a typical pair has 2
SAMPLES = 256
MOST_FEATURES = 512  # of a larger observation, such as an image, evenly spaced ones are compared
TINY = 1e-12


def novelty_bonus(observations: Tensor, active: Tensor) -> Tensor:
    """From one class's `[time, envs, agents, features]`. Over the agents that acted, its mean is 0 and its spread 1."""
    rows = observations[..., :: math.ceil(observations.shape[-1] / MOST_FEATURES)].flatten(0, 2).float()
    present = active.reshape(-1, 1)
    rows = _standardized(rows, present)
    squares = rows.square().sum(1, keepdim=True)
    varying = _mean(squares, present).clamp(min=1)  # each feature that varies adds 1
    drawn = torch.randint(len(rows), (SAMPLES,), device=rows.device)
    distances = (squares + squares[drawn].T - 2 * rows @ rows[drawn].T).clamp(min=0) / varying
    density = (present[drawn].T / (distances + NEAR)).sum(1, keepdim=True)
    return _standardized(-(density + TINY).log(), present).view_as(active)


def _mean(rows: Tensor, present: Tensor) -> Tensor:
    return (rows * present).sum(0) / present.sum().clamp(min=1)


def _standardized(rows: Tensor, present: Tensor) -> Tensor:
    rows = rows - rows[:1]  # so that a constant column is exactly 0, and no rounding error is scaled up
    centred = (rows - _mean(rows, present)) * present
    return centred / (_mean(centred.square(), present) + TINY).sqrt()
