"""A `Trainer`'s saved state from earlier formats, in today's form."""

from typing import Any

import torch
from torch import Tensor

from hetnet.communication.history import Delayed
from hetnet.distributed.worker import snapshot
from hetnet.rollouts.collector import Collector
from hetnet_envs.support.records import tensors_of


def upgrade_training_state(
    state: dict[str, Any], params: list[Tensor], collector: Collector, size: int
) -> dict[str, Any]:
    """Pads the running moments to `size`. The new ones are those of the environment's wrappers, which start at 0."""
    state = state if state.get("format_version", 1) > 1 else _from_format_1(state, params, collector)
    return state | {"sums": torch.nn.functional.pad(state["sums"], (0, size - len(state["sums"])))}


def _from_format_1(state: dict[str, Any], params: list[Tensor], collector: Collector) -> dict[str, Any]:
    """The critics' clock is a new last parameter, normalizers have origins, and a worker's state is split by part."""
    state = dict(snapshot(state))
    clock_index, workers = len(state["params"]), [worker for worker in state["workers"] if worker]
    state["sums"] = torch.nn.functional.pad(state["sums"], (0, len(state["sums"]) // 3))
    state["params"].append(torch.zeros(params[-1].shape))
    for optimizer in filter(None, [state["optimizer"], *(worker["optimizer"] for worker in workers)]):
        optimizer["param_groups"][0]["params"].append(clock_index)
    for worker in workers:
        worker["learner"] = worker["learner"] and _upgrade_worker(worker["learner"], collector)
    return state


def _upgrade_worker(state: dict[str, Any], collector: Collector) -> dict[str, Any]:
    *tensors, earned, running = state["tensors"]
    # The hidden state was one tensor, where it may now be a record of its columns.
    place = len(tensors) - len(collector.memory.last_actions) - 1
    own = collector.memory.hidden
    widths = [part.shape[-1] for part in tensors_of(own.memory if isinstance(own, Delayed) else own)]
    hidden = torch.nn.functional.pad(tensors[place], (0, sum(widths) - tensors[place].shape[-1]))
    tensors[place : place + 1] = hidden.split(widths, -1)
    episodes = {"env": state["env"], "tensors": [*tensors, running], "unsettled": collector.pending.by_age[:1] * 0}
    return {"copies": len(running), "collector": episodes, "algorithm": {"earned": earned}}
