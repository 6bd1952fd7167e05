"""The CPUs and memory that this process may really use, inside a container or a Slurm job too."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

MEBIBYTE = 2**20
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def _cgroup_numbers(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in `files`, for this process's cgroup and each one above it that sets them."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                folder = _CGROUP_ROOT / controllers / level
                with suppress(OSError, ValueError):  # no such file, or "max" for no limit
                    yield [int(word) for file in files for word in (folder / file).read_text().split()]


def usable_cpus() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_cgroup_numbers("cpu", "cpu.max"), *_cgroup_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def usable_memory() -> int:
    """Bytes."""
    limits = [*_cgroup_numbers("memory", "memory.max"), *_cgroup_numbers("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().available, *(limit for (limit,) in limits)])


def machine_count() -> int:
    """The masters that `torchrun` has started for this job."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def retain_freed_memory() -> None:
    """Keep glibc from returning each batch's tensors to the system, only to fault them in again for the next.

    Blocks above 32 MB still go back at once, so a brief large tensor does not raise later memory peaks.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 32 * MEBIBYTE)
        mallopt(trim_threshold, 160 * MEBIBYTE)
