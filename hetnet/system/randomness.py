"""The global random streams of torch, NumPy and Python, seeded and saved together."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from hetnet.system.identity import WorkerInfo, derive_seeds, set_worker_info


def seed_worker(info: WorkerInfo, seed: int) -> None:
    """Take on a worker's identity and its streams. A rank counts over all machines, so it names the machine too."""
    set_worker_info(info)
    for_torch, for_numpy, for_python = derive_seeds(seed, info.rank, info.restarts, count=3)
    torch.manual_seed(for_torch)
    np.random.seed(for_numpy)
    random.seed(for_python)


def random_state(device: torch.device) -> dict[str, Any]:
    name, keys, *rest = np.random.get_state()
    return {
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        "numpy": (name, np.asarray(keys).tolist(), *rest),
        "python": random.getstate(),
    }


def set_random_state(state: dict[str, Any], device: torch.device) -> None:
    torch.set_rng_state(state["torch"])
    if device.type == "cuda":
        torch.cuda.set_rng_state(state["cuda"], device)
    np.random.set_state(state["numpy"])
    random.setstate(state["python"])


@contextmanager
def preserve_rng(device: torch.device) -> Iterator[None]:
    """Whatever is drawn or seeded inside leaves the streams as they were: the master's are also worker 0's."""
    state = random_state(device)
    try:
        yield
    finally:
        set_random_state(state, device)
