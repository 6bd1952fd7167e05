"""A process's memory peaks, read from the kernel's own high-water mark at no cost to the work in between."""

import re
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

_STATUS, _CLEAR_REFS = Path("/proc/self/status"), Path("/proc/self/clear_refs")
_PEAK_AND_RESIDENT = re.compile(rb"VmHWM:\s*(\d+) kB\s*VmRSS:\s*(\d+) kB")


class MemoryUse(NamedTuple):
    """Bytes."""

    cpu_peak: int
    gpu_peak: int
    resident: int


def take_memory_use() -> MemoryUse:
    """The peaks since the last call. Where the kernel's mark cannot be reset, the CPU peak is the present size."""
    gpu_peak = 0
    if torch.cuda.is_initialized():
        for device in range(torch.cuda.device_count()):
            if peak := torch.cuda.max_memory_allocated(device):
                gpu_peak += peak
                torch.cuda.reset_peak_memory_stats(device)
    try:
        [(cpu_peak, resident)] = _PEAK_AND_RESIDENT.findall(_STATUS.read_bytes())
        _CLEAR_REFS.write_bytes(b"5")
    except (OSError, ValueError):
        size = psutil.Process().memory_info().rss
        return MemoryUse(size, gpu_peak, size)
    return MemoryUse(1024 * int(cpu_peak), gpu_peak, 1024 * int(resident))
