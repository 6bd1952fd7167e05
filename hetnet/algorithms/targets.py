"""Networks that get no gradient: target networks, and parameters that are frozen for one loss."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Generic, TypeVar

import torch
from torch import nn

from hetnet.communication.links import LinkRules
from hetnet.layers.normalizer import Normalizer

Network = TypeVar("Network", bound=nn.Module)


class Target(nn.Module, Generic[Network]):
    """A target network. Its weights are parameters, so they are shared and saved with the others."""

    def __init__(self, source: Network) -> None:
        super().__init__()
        not_copied = {id(part): part for part in source.modules() if isinstance(part, Normalizer | LinkRules)}
        self.network = deepcopy(source, not_copied).requires_grad_(False)
        self._sources, self._targets = list(source.parameters()), list(self.network.parameters())

    @torch.no_grad()
    def follow(self, rate: float) -> None:
        """Polyak averaging: target <- (1 - rate) target + rate source."""
        if self._targets:
            torch._foreach_lerp_(self._targets, self._sources, rate)  # type: ignore[arg-type]


@contextmanager
def frozen(parameters: Iterable[nn.Parameter]) -> Iterator[None]:
    """Whatever is computed inside the block sends these parameters no gradient."""
    held = [parameter.requires_grad_(False) for parameter in parameters if parameter.requires_grad]
    try:
        yield
    finally:
        for parameter in held:
            parameter.requires_grad_(True)
