"""The figures in an environment's infos."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from hetnet_envs.support.errors import EnvironmentFault

COMMON = "common"  # the key of an info that is about the whole team, which PettingZoo allows beside the agents'
VERDICTS = ("success", "is_success")


def names_in(info: Mapping[Any, Any]) -> Iterator[str]:
    """A dictionary within it gives names such as `battery.level`."""
    for key, value in info.items():
        yield from (f"{key}.{name}" for name in names_in(value)) if isinstance(value, Mapping) else [str(key)]


def look_up(info: Any, name: str) -> Any:
    if not isinstance(info, Mapping):
        return None
    outer, dot, inner = name.partition(".")
    return info.get(name) if name in info or not dot else look_up(info.get(outer), inner)


def read_metric(infos: Mapping[Any, Any], name: str, agents: Sequence[Any], living: set[Any], step: int) -> list[float]:
    """For each agent, or NaN. What is said of the dead is passed over, unless it is a verdict or the team's figure."""
    common = look_up(infos.get(COMMON), name) if COMMON in infos and COMMON not in agents else None
    if common is None and name.partition(".")[0] not in agents:
        common = look_up(infos, name)
    own = [look_up(infos.get(agent), name) if agent in living or name in VERDICTS else None for agent in agents]
    return [_number(common if value is None else value, name, step) for value in own]


def _number(value: Any, name: str, step: int) -> float:
    if value is None:
        return math.nan
    with suppress(TypeError, ValueError):
        if not isinstance(value, str | bytes):
            return float(np.asarray(value, float).item())
    raise EnvironmentFault(f"the info {name!r} at step {step} is {value!r}, but info_metrics needs one number")
