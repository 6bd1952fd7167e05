"""The global random generators of torch, NumPy and Python, seeded and saved together."""

import os
import random
import threading
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from hetnet.system.identity import WorkerInfo, derive_seeds, set_worker_info, worker_info

_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def seed_worker(info: WorkerInfo, seed: int) -> None:
    """Set this process's `worker_info`, and seed its generators from the run's seed, its rank and its restarts."""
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


def python_generators() -> object:
    """The states of the generators that a recorded program would not draw from."""
    state = random_state(torch.device("cpu"))
    return state["python"], state["numpy"]


def set_random_state(state: dict[str, Any], device: torch.device) -> None:
    torch.set_rng_state(state["torch"])
    if device.type == "cuda":
        torch.cuda.set_rng_state(state["cuda"], device)
    np.random.set_state(state["numpy"])
    random.setstate(state["python"])


def rewinding(device: torch.device, enabled: bool = True) -> AbstractContextManager[None]:
    """What torch draws inside, on the CPU or on that device, it draws again afterwards."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [], enabled)


class PrivateStreams:
    """Global random states and a `worker_info` that apply only inside `with`, and are kept from one use to the next.

    They start as copies of the caller's, which stay untouched. A lock keeps other threads out, as they share globals.
    """

    def __init__(self) -> None:
        self._inner: tuple[Any, ...] | None = None
        self._depth = 0  # entering again from inside costs next to nothing

    def __enter__(self) -> None:
        (lock := _lock).acquire()
        if not self._depth:
            self._lock, self._outer = lock, _swap(self._inner)
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._inner = _swap(self._outer)
        self._lock.release()


def _swap(new: tuple[Any, ...] | None) -> tuple[Any, ...]:
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    old = worker_info(), torch.get_rng_state(), on_gpus, np.random.get_state(legacy=False), random.getstate()
    if new is not None:
        set_worker_info(new[0])
        torch.set_rng_state(new[1])
        torch.cuda.set_rng_state_all(new[2])
        np.random.set_state(new[3])
        random.setstate(new[4])
    return old


def announce_identity(info: WorkerInfo) -> None:
    """Set `worker_info` outside `PrivateStreams`, for user code such as a script that saves on rank 0 alone."""
    with _lock:
        set_worker_info(info)
