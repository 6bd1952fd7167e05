"""The running moments of all of a network's normalizers as one vector, which workers combine by adding."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from hetnet.distributed.protocol import Moments
from hetnet.layers.normalizer import Measured, Normalizer
from hetnet_envs.adapters.normalizing_wrappers import WrapperStatistics


class RunningMoments:
    def __init__(self, network: nn.Module, wrappers: WrapperStatistics) -> None:
        self.wrappers = wrappers
        self._written: Moments | None = None
        self.normalizers = [module for module in network.modules() if isinstance(module, Normalizer)]
        self._sizes = [len(normalizer.origin) for normalizer in self.normalizers]

    def read(self) -> Moments:
        """All the sums, then all the origins, to which nothing is ever added, then the wrappers' sums."""
        sums = [normalizer.sums for normalizer in self.normalizers]
        origins = [normalizer.origin for normalizer in self.normalizers]
        return _joined(_vector([*sums, *origins]), self.wrappers.read())

    def write(self, vector: Moments, run: Callable[..., None]) -> None:
        """`run(function, tensor)` calls a function, or its recording."""
        if vector is self._written:  # the master hears them both after an epoch and before the next batch
            return
        self._written = vector
        own = 4 * sum(self._sizes)
        shapes = [moments.sums.shape for moments in self.wrappers.moments]
        parts = np.split(vector[own:], np.cumsum([math.prod(shape) for shape in shapes], dtype=int))
        self.wrappers.write([part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)])
        run(self._write_normalizers, torch.tensor(vector[:own]))

    def _write_normalizers(self, vector: Tensor) -> None:
        parts = vector.split([*(3 * size for size in self._sizes), *self._sizes])
        for index, normalizer in enumerate(self.normalizers):
            normalizer.set_moments(parts[index], parts[len(self._sizes) + index])

    def added(self, measured: Iterable[Measured]) -> Tensor:
        totals = {normalizer: torch.zeros_like(normalizer.sums) for normalizer in self.normalizers}
        for normalizer, sums in measured:
            totals[normalizer] += sums
        return _vector([*totals.values(), *(torch.zeros_like(normalizer.origin) for normalizer in self.normalizers)])

    def with_wrappers(self, added: Tensor) -> Moments:
        """A batch's `added`, followed by what the environment's wrappers have seen since the last batch."""
        return _joined(added, self.wrappers.take_added())


def _joined(own: Tensor, wrappers: list[Moments]) -> Moments:
    return np.concatenate([own.numpy(force=True), *map(np.ravel, wrappers)])


def _vector(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors]) if tensors else torch.zeros(0, dtype=torch.float64)
