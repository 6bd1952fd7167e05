"""Whether a trainer's batches may be recorded and replayed, and whether a recording still holds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import nn

from hetnet import ops
from hetnet.algorithms.algorithm import Algorithm
from hetnet.networks.actor import can_record
from hetnet.networks.critics.critic import Critic
from hetnet.rollouts.collector import Collector
from hetnet_envs.support.records import tensors_of

# Recording takes time and memory for each step and each update, which a short run would not win back.
MOST_STEPS, MOST_UPDATES = 512, 256
PLAIN = bool | int | float | str | np.generic | None
PASSED_OVER = {"progress", *vars(nn.Module())} - {"training"}


def may_record(algorithm: Algorithm) -> bool:
    updates = algorithm.update_period or algorithm.updates_per_batch
    if algorithm.settings.rollout_steps > MOST_STEPS or updates > MOST_UPDATES:
        return False
    return can_record(algorithm, Algorithm, Critic)


def fingerprint(algorithm: Algorithm, collector: Collector) -> list[Any]:
    """What a recording takes for granted, and a callback or a loaded state may yet change."""
    modules: list[nn.Module] = list(algorithm.modules())
    weights = [it for module in modules for it in (*module._parameters.values(), *module._buffers.values())]
    attributes = [vars(part) for part in (*modules, collector.task, algorithm.actor.radio) if part is not None]
    return [
        ops.loaded(),
        id(algorithm.settings),
        [(it.data_ptr(), it.requires_grad) for it in weights if it is not None],
        [it.shape for it in tensors_of((collector.carried, algorithm.worker_state()))],
        id(collector.settings),
        [item for named in attributes for item in _plain_values(named)],
    ]


def _plain_values(attributes: dict[str, Any]) -> Iterator[object]:
    """Numbers, flags and text, alone or in a list."""
    for name, value in attributes.items():
        if name not in PASSED_OVER:
            items = value if type(value) in (list, tuple) else [value]
            yield from (item for item in items if isinstance(item, PLAIN))
