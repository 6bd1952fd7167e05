"""The form of `--best_metric`: a logged metric, and whether its lowest or its highest value is best."""

from typing import NamedTuple

from hetnet_envs.support.errors import suggest

KNOWN_DIRECTIONS = {"team_return": "max", "agent_return": "max", "success_rate": "max", "episode_steps": "min"}
_SIGNS = {"max": 1, "min": -1}


class BestMetric(NamedTuple):
    name: str
    sign: int  # the metric times this is a score, of which more is better


def parse_best_metric(text: str) -> BestMetric:
    name, _, direction = text.rpartition(":")
    if not name or direction not in _SIGNS:
        name, direction = text, KNOWN_DIRECTIONS.get(text.rpartition("/")[2], "")
    if not direction:
        raise ValueError(
            f"must be {', '.join(KNOWN_DIRECTIONS)}, or any logged metric as NAME:min or NAME:max"
            + suggest(text, KNOWN_DIRECTIONS)
        )
    return BestMetric(name, _SIGNS[direction])
