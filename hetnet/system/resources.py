"""The CPUs and memory that this process may really use, inside a container or a Slurm job too."""

import ctypes
import math
import os
import platform
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

MEBIBYTE, GIGABYTE = 2**20, 2**30
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_MEMORY_FILES = (("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"))


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroup, and each one above it."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_CGROUP_ROOT / controllers / level for level in (group, *group.parents))


def _cgroup_numbers(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in `files`, for each cgroup that sets them."""
    for folder in _cgroup_folders(controller):
        with suppress(OSError, ValueError):  # no such file, or "max" for no limit
            yield [int(word) for file in files for word in (folder / file).read_text().split()]


def usable_cpus() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_cgroup_numbers("cpu", "cpu.max"), *_cgroup_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def usable_memory() -> int:
    """Bytes that are still free to all of this job's processes together."""
    free = [psutil.virtual_memory().available]
    for folder in _cgroup_folders("memory"):
        for *files, prefix in _MEMORY_FILES:
            with suppress(OSError, ValueError):
                limit, used = (int((folder / file).read_text()) for file in files)
                stats = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                cache = sum(int(stats.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
                free.append(limit - used + cache)  # the kernel gives cached files up when it must
    return max(0, min(free))


def usable_address_space() -> float:
    """Bytes that this one process may still map under `ulimit -v` and `ulimit -d`."""
    used = psutil.Process().memory_info()
    limits = {resource.RLIMIT_AS: used.vms, resource.RLIMIT_DATA: getattr(used, "data", 0)}
    remaining = [limit - size for kind, size in limits.items() if (limit := resource.getrlimit(kind)[0]) >= 0]
    return max(0, min(remaining, default=math.inf))


def machine_count() -> int:
    """How many master processes `torchrun` has started for this job, or 1 without it."""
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
