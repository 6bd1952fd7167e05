"""Sharing an optimizer's step among the cores of the workers, which have nothing to do until it is done.

Threads of the master do it, so that the optimizer's state stays in one process. Kernels run without Python's lock.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from typing import TypeVar

import torch

Job = TypeVar("Job")
LEAST_SHARE = 10**7  # multiplications, or their like; less takes no longer than waking a thread


@cache
def _helpers(count: int) -> ThreadPoolExecutor:
    # A new thread's matrix library would start threads of its own, and round otherwise.
    return ThreadPoolExecutor(count, "hetnet-optimizer", initializer=torch.init_num_threads)


os.register_at_fork(after_in_child=_helpers.cache_clear)


def share_out(run: Callable[[list[Job]], None], jobs: Sequence[Job], costs: Sequence[int], threads: int) -> None:
    """Call `run` on shares of about equal cost, at the same time. The jobs must not depend on each other."""
    count = min(threads, len(jobs), sum(costs) // LEAST_SHARE)
    if count < 2:
        return run(list(jobs))
    shares, loads = [list[Job]() for _ in range(count)], [0] * count
    for index in sorted(range(len(jobs)), key=costs.__getitem__, reverse=True):
        lightest = loads.index(min(loads))
        shares[lightest].append(jobs[index])
        loads[lightest] += costs[index]
    started = [_helpers(threads - 1).submit(copy_context().run, run, share) for share in shares[1:]]
    try:
        run(shares[0])
    finally:  # nothing may write the parameters once the step has returned
        wait(started)
    for future in started:
        future.result()
