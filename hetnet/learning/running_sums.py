"""All of a network's normalizers as one vector of sums, which workers agree on by adding."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from hetnet.parallel.protocol import Sums
from hetnet.policies.normalizer import Measured, Normalizer


class RunningSums:
    def __init__(self, network: nn.Module) -> None:
        self.normalizers = [module for module in network.modules() if isinstance(module, Normalizer)]

    def read(self) -> Sums:
        return _vector([normalizer.sums for normalizer in self.normalizers])

    def write(self, sums: Sums) -> None:
        parts = torch.tensor(sums).split([normalizer.sums.numel() for normalizer in self.normalizers])
        for normalizer, part in zip(self.normalizers, parts, strict=True):
            normalizer.set_sums(part)

    def added(self, measured: Iterable[Measured]) -> Sums:
        totals = {normalizer: torch.zeros_like(normalizer.sums) for normalizer in self.normalizers}
        for normalizer, sums in measured:
            totals[normalizer] += sums
        return _vector(list(totals.values()))


def _vector(tensors: list[Tensor]) -> Sums:
    return np.asarray(torch.cat([tensor.flatten() for tensor in tensors]).cpu()) if tensors else np.zeros(0)
