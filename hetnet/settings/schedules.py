"""Named scalars: the values that change during a run. Every worker computes them alike, from counts that all share."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from hetnet.settings.groups import TUNABLE
from hetnet.settings.scenario import curriculum_at, interpolate

if TYPE_CHECKING:
    from hetnet.settings.config import Config


Values = Mapping[str, Any]


class Clock(NamedTuple):
    updates: int  # made so far, by all workers
    progress: float  # the share of total_steps that is done


# The choices of `--lr_schedule`, as factors of the first learning rate.
SCHEDULES: dict[str, Callable[[Clock], float]] = {
    "constant": lambda clock: 1.0,
    "linear": lambda clock: 1 - clock.progress,
    "cosine": lambda clock: (1 + math.cos(math.pi * clock.progress)) / 2,
    "inverse_power": lambda clock: (clock.updates + 1) ** -0.6,
}


def scalars_at(
    config: "Config", clock: Clock, set_by_callbacks: Values | None = None, options: Values | None = None
) -> dict[str, float]:
    """Every scalar's value at that point of the run. `options` are the reset options that callbacks have set."""
    constants = {name: getattr(config, name) for name in TUNABLE}
    return (
        constants
        | {"progress": clock.progress}
        | changing_scalars(config, clock, set_by_callbacks or {}, options or {})
    )


def changing_scalars(config: "Config", clock: Clock, set_by_callbacks: Values, options: Values) -> dict[str, float]:
    """The scalars that vary. A callback's value wins over `--schedule`, and that over the other settings."""
    progress = clock.progress
    values = {
        "lrate": config.lrate * SCHEDULES[config.lr_schedule or "linear"](clock),
        "epsilon": interpolate([config.epsilon, config.epsilon_final], progress / config.epsilon_share),
    }
    if config.entr_final is not None:
        values["entr"] = interpolate([config.entr, config.entr_final], progress)
    if config.worst_warmup:
        values["worst_ratio"] = interpolate([0, config.worst_ratio], progress / config.worst_warmup)
    for name, option in config.reset_options(progress, options).items():
        # An environment's option may have the name of a setting, and is then no scalar.
        if name in config.curriculum and name not in (*TUNABLE, "progress") and isinstance(option, int | float):
            values[name] = option
    return values | curriculum_at(config.schedule, progress, fractions=True) | dict(set_by_callbacks)
