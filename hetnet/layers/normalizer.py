"""Running normalization. The running moments are kept as totals, so that workers can merge them by adding."""

import torch
from gymnasium import spaces
from torch import Tensor, nn

from hetnet_envs.spaces import Space, leaves

Measured = tuple["Normalizer", Tensor]  # a normalizer, and what a batch adds to its running moments
LIMIT = 10.0  # deviations; keeps a rare value from swamping the network
ROUNDING = 1e-6  # of the mean's distance from the origin: a smaller deviation may be only rounding error


def box_columns(space: Space) -> list[bool]:
    """For each column of a flat observation, whether it is a Box's, and so has a scale to be found."""
    return [isinstance(leaf, spaces.Box) for leaf in leaves(space) for _ in range(spaces.flatdim(leaf))]


class Normalizer(nn.Module):
    origin: Tensor  # near the values, since squares about 0 would lose the small changes of a large number
    sums: Tensor  # the running moments, [3, size]: the count, the sum and the sum of squares, about the origin
    mean: Tensor
    deviation: Tensor
    scaled: Tensor

    def __init__(self, scaled: list[bool]) -> None:
        """Columns whose flag is false, such as one-hot codes, pass unchanged."""
        super().__init__()
        self.register_buffer("sums", torch.zeros(3, len(scaled), dtype=torch.float64))
        for name, start in {"origin": 0, "mean": 0, "deviation": 1}.items():
            self.register_buffer(name, torch.full((len(scaled),), start, dtype=torch.float64))
        self.register_buffer("scaled", torch.tensor(scaled), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return self.standardize(values).clamp_(-LIMIT, LIMIT)

    def standardize(self, values: Tensor) -> Tensor:
        """(values - mean) / deviation, unclipped. Takes float32 or float64, and returns float32."""
        return (values - self.mean.to(values)).div_(self.deviation.to(values)).float()

    def measure(self, values: Tensor, present: Tensor | None = None) -> Tensor:
        """What `[..., size]` values would add to the running moments. Nothing changes until `set_moments`."""
        rows = values.flatten(0, -2) - self.origin
        weights = rows.new_ones(len(rows)) if present is None else present.flatten().double()
        return torch.stack([weights.sum().expand(rows.shape[1]), weights @ rows, weights @ rows.square()])

    def set_moments(self, moments: Tensor, origin: Tensor) -> None:
        self.sums.copy_(moments.view_as(self.sums))
        self.origin.copy_(origin)
        mean, deviation = self.statistics(self.sums)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation)

    def statistics(self, moments: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation, from running moments."""
        count, total, squares = moments
        offset = total / count.clamp(min=1)
        deviation = (squares / count.clamp(min=1) - offset.square()).clamp(min=0).sqrt()
        # A column that has never varied says nothing about its scale.
        varied = self.scaled & (deviation > ROUNDING * offset.abs()) & (deviation.float() > 0)
        return torch.where(self.scaled, self.origin + offset, 0), torch.where(varied, deviation, 1)
