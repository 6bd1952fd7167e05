"""All of a network's normalizers as one vector of sums, which workers agree on by adding."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from hetnet.parallel.protocol import Sums
from hetnet.policies.normalizer import Measured, Normalizer


class RunningSums:
    def __init__(self, network: nn.Module) -> None:
        self.normalizers = [module for module in network.modules() if isinstance(module, Normalizer)]

    def read(self) -> Sums:
        """All the sums, then all the origins, to which nothing is ever added."""
        return _vector([*(it.sums for it in self.normalizers), *(it.origin for it in self.normalizers)]).numpy(
            force=True
        )

    def write(self, sums: Sums) -> None:
        sizes = [len(normalizer.origin) for normalizer in self.normalizers]
        parts = torch.tensor(sums).split([3 * size for size in sizes] + sizes)
        for index, normalizer in enumerate(self.normalizers):
            normalizer.set_sums(parts[index], parts[len(sizes) + index])

    def added(self, measured: Iterable[Measured]) -> Tensor:
        totals = {normalizer: torch.zeros_like(normalizer.sums) for normalizer in self.normalizers}
        for normalizer, sums in measured:
            totals[normalizer] += sums
        return _vector([*totals.values(), *(torch.zeros_like(it.origin) for it in self.normalizers)])


def _vector(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors]) if tensors else torch.zeros(0, dtype=torch.float64)
