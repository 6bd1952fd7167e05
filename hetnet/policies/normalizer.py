"""Running normalization. The statistics are sums, so that workers agree on them by adding."""

import torch
from torch import Tensor, nn

Measured = tuple["Normalizer", Tensor]  # a normalizer, and what a batch adds to its sums
LIMIT = 10.0  # deviations; keeps a rare value from swamping the network
MIN_DEVIATION = 1e-4


class Normalizer(nn.Module):
    sums: Tensor  # [3, size] float64: the count, the sum and the sum of squares
    mean: Tensor
    deviation: Tensor
    scaled: Tensor

    def __init__(self, scaled: list[bool]) -> None:
        """Columns whose flag is false, such as one-hot codes, pass unchanged."""
        super().__init__()
        self.register_buffer("sums", torch.zeros(3, len(scaled), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(len(scaled)))
        self.register_buffer("deviation", torch.ones(len(scaled)))
        self.register_buffer("scaled", torch.tensor(scaled), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean).div_(self.deviation).clamp_(-LIMIT, LIMIT)

    def measure(self, values: Tensor, present: Tensor | None = None) -> Tensor:
        """What `[..., size]` values would add to the sums. Nothing changes until `set_sums`."""
        rows = values.flatten(0, -2).double()
        weights = rows.new_ones(len(rows)) if present is None else present.flatten().double()
        return torch.stack([weights.sum().expand(rows.shape[1]), weights @ rows, weights @ rows.square()])

    def set_sums(self, sums: Tensor) -> None:
        self.sums.copy_(sums.view_as(self.sums))
        mean, deviation = self.statistics(self.sums)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation)

    def statistics(self, sums: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the deviation that these sums stand for."""
        count, total, squares = sums
        known = self.scaled & (count > 0)
        mean = total / count
        deviation = (squares / count - mean.square()).clamp(min=0).sqrt()
        # A column that has never varied says nothing about its scale.
        return torch.where(known, mean, 0), torch.where(known & (deviation > MIN_DEVIATION), deviation, 1)
