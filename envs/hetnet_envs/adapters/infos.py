"""Reading metrics from an environment's infos."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from hetnet_envs.support.errors import EnvironmentFault

COMMON = "common"  # the key of an info that is about the whole team, which PettingZoo allows beside the agents'
VERDICTS = ("success", "is_success")  # the keys that say whether an episode succeeded


def names_in(info: Mapping[Any, Any]) -> Iterator[str]:
    """The names of the info's values. A nested dictionary gives names such as `battery.level`."""
    for key, value in info.items():
        if isinstance(value, Mapping):
            yield from (f"{key}.{name}" for name in names_in(value))
        else:
            yield str(key)


def look_up(info: Any, name: str) -> Any:
    """The value under a name from `names_in`, or None."""
    if not isinstance(info, Mapping):
        return None
    outer, dot, inner = name.partition(".")
    return info.get(name) if name in info or not dot else look_up(info.get(outer), inner)


def read_metric(
    infos: Mapping[Any, Any], name: str, agents: Sequence[Any], living: Container[Any], step: int
) -> list[float]:
    """Each agent's value of the metric: its own, or else the team's, or else NaN.

    The own value of an agent that is not `living` is ignored, unless it is a success flag.
    """
    common = look_up(infos.get(COMMON), name) if COMMON in infos and COMMON not in agents else None
    if common is None and name.partition(".")[0] not in agents:
        common = look_up(infos, name)
    own = [look_up(infos.get(agent), name) if agent in living or name in VERDICTS else None for agent in agents]
    return [as_number(common if value is None else value, name, step) for value in own]


def verdict(infos: Iterable[Any]) -> bool | None:
    """Whether an episode has succeeded, by its last infos; None if they do not say."""
    successes = [bool(info[key]) for info in infos if isinstance(info, Mapping) for key in VERDICTS if key in info]
    return all(successes) if successes else None


def as_number(value: Any, name: str, step: int) -> float:
    if value is None:
        return math.nan
    with suppress(TypeError, ValueError):
        if not isinstance(value, str | bytes):
            return float(np.asarray(value, float).item())
    raise EnvironmentFault(f"the info {name!r} at step {step} is {value!r}, but info_metrics needs one number")
