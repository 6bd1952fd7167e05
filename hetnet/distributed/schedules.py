"""Learning-rate schedules. They follow counts that all workers share."""

import math
from collections.abc import Callable
from typing import NamedTuple


class Clock(NamedTuple):
    updates: int  # made so far, by all workers
    progress: float  # the share of total_steps that is done


SCHEDULES: dict[str, Callable[[Clock], float]] = {
    "constant": lambda clock: 1.0,
    "linear": lambda clock: 1 - clock.progress,
    "cosine": lambda clock: (1 + math.cos(math.pi * clock.progress)) / 2,
    "inverse_power": lambda clock: (clock.updates + 1) ** -0.6,
}
