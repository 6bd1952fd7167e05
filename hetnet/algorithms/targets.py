"""Networks that get no gradient: slowly moving copies, and parts that are held still for one loss."""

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
    """A copy that follows its source. Its weights are parameters, so they are shared and saved with the others."""

    def __init__(self, source: Network) -> None:
        super().__init__()
        not_copied = {id(part): part for part in source.modules() if isinstance(part, Normalizer | LinkRules)}
        self.network = deepcopy(source, not_copied).requires_grad_(False)
        self._sources, self._copies = list(source.parameters()), list(self.network.parameters())

    @torch.no_grad()
    def follow(self, rate: float) -> None:
        """Polyak averaging: copy <- (1 - rate) copy + rate source."""
        if self._copies:
            torch._foreach_lerp_(self._copies, self._sources, rate)  # type: ignore[arg-type]


@contextmanager
def frozen(parameters: Iterable[nn.Parameter]) -> Iterator[None]:
    """What is computed within sends them no gradient."""
    held = [parameter.requires_grad_(False) for parameter in parameters if parameter.requires_grad]
    try:
        yield
    finally:
        for parameter in held:
            parameter.requires_grad_(True)
