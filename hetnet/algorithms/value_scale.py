"""The units in which a critic gives its values: a return is mean + deviation * value."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from hetnet.layers.by_class import ByClass
from hetnet.layers.normalizer import Measured, Normalizer
from hetnet_envs.team import Team


class ValueScale(nn.Module):
    """Running statistics for each class, or with `shared` for the whole team."""

    def __init__(self, team: Team, shared: bool) -> None:
        super().__init__()
        self.team, self.shared = team, shared
        if shared:
            self.scale = Normalizer([True])
        else:
            self.scales = ByClass(team, lambda _: Normalizer([True]))

    def measure(self, moments: Tensor) -> Iterator[Measured]:
        """Pair each normalizer with its part of `moments`: `[3, classes]` counts, sums and sums of squares."""
        if self.shared:
            return iter([(self.scale, moments.sum(1, keepdim=True))])
        return zip(self.scales, moments.split(1, 1), strict=True)

    def units(self, added: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each agent's mean and deviation; with `added`, as they will be once those moments are counted in."""
        if added is None:
            added = torch.zeros(3, len(self.team.classes))
        pairs = [scale.statistics(scale.sums + more.to(scale.sums)) for scale, more in self.measure(added)]
        counts = [len(self.team.agents)] if self.shared else self.team.counts
        by_agent = [torch.stack(pair).expand(2, count) for pair, count in zip(pairs, counts, strict=True)]
        mean, deviation = torch.cat(by_agent, 1).float()
        return mean, deviation

    def known(self) -> Tensor:
        """For each agent, whether any of its rewards have been counted."""
        scales = [self.scale] * len(self.team.classes) if self.shared else self.scales
        counted = [scale.sums[0].expand(count) for scale, count in zip(scales, self.team.counts, strict=True)]
        return torch.cat(counted) > 0
