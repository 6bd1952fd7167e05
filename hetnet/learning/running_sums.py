"""All of a network's normalizers as one vector of sums, which workers agree on by adding."""

import numpy as np
import torch
from torch import Tensor

from hetnet.learning.batches import Batch
from hetnet.parallel.protocol import Sums
from hetnet.policies.by_class import split
from hetnet.policies.encoders import Encoder
from hetnet.policies.network import TeamNetwork
from hetnet.policies.normalizer import Normalizer


class RunningSums:
    def __init__(self, network: TeamNetwork) -> None:
        self.network = network
        self.normalizers = [module for module in network.modules() if isinstance(module, Normalizer)]

    def read(self) -> Sums:
        return _vector([normalizer.sums for normalizer in self.normalizers])

    def write(self, sums: Sums) -> None:
        parts = torch.tensor(sums).split([normalizer.sums.numel() for normalizer in self.normalizers])
        for normalizer, part in zip(self.normalizers, parts, strict=True):
            normalizer.set_sums(part)

    def measure(self, batch: Batch) -> Sums:
        """What the batch adds."""
        critic, team, observation = self.network.critic, self.network.team, batch.inputs.observation
        added = {normalizer: torch.zeros_like(normalizer.sums) for normalizer in self.normalizers}

        def observe(encoder: Encoder | None, flat: Tensor | None, present: Tensor | None) -> None:
            if encoder is not None and encoder.normalizer is not None and flat is not None:
                added[encoder.normalizer] += encoder.normalizer.measure(encoder.separate(flat)[0], present)

        active = split(batch.active, team)
        for encoders in [self.network.encoders, *([critic.encoders] if critic.kind == "separate" else [])]:
            for encoder, flat, present in zip(encoders, observation.features, active, strict=True):
                observe(encoder, flat, present)
        observe(critic.state, observation.state, None)
        for normalizer, earned, present in zip(critic.normalizers(), split(batch.earned, team), active, strict=True):
            added[normalizer] += normalizer.measure(earned[..., None], present)
        return _vector(list(added.values()))


def _vector(tensors: list[Tensor]) -> Sums:
    return np.asarray(torch.cat([tensor.flatten() for tensor in tensors]).cpu())
