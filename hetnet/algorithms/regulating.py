"""Two regulators, which the master applies after each batch: `--max_kl` and `--min_entropy`.

Each keeps a factor of a scheduled setting, which stays 1 for as long as its bound holds.
"""

from hetnet.distributed.protocol import Stat, means_of
from hetnet.settings.groups import LearningSettings
from hetnet.settings.schedules import Steering

LEAST_RATE_FACTOR, MOST_ENTROPY_FACTOR = 0.002, 300.0
ENTROPY_SHARE = 0.8  # of the run, over which the floor falls to 0
TINY = 1e-12


def regulate_rate(steering: Steering, stat: Stat, settings: LearningSettings) -> Steering:
    """The learning rate falls quickly and recovers slowly, since one batch's KL is noisy."""
    if not settings.max_kl or (kl := means_of(stat.get("figures", {})).get("approx_kl")) is None:
        return steering
    change = _clamp((settings.max_kl / max(kl, TINY)) ** 0.25, 0.5, 1.05)
    return steering._replace(rate_factor=_clamp(steering.rate_factor * change, LEAST_RATE_FACTOR, 1))


def regulate_entropy(steering: Steering, stat: Stat, settings: LearningSettings, progress: float) -> Steering:
    """The floor is a share of the first batch's entropy, which allows for masks and for the size of the team."""
    if not settings.min_entropy or (entropy := means_of(stat.get("losses", {})).get("entropy")) is None:
        return steering
    first = steering.first_entropy or entropy
    floor = settings.min_entropy * first * max(0, 1 - progress / ENTROPY_SHARE)
    change = _clamp((floor / max(entropy, TINY)) ** 0.5, 0.9, 1.25)
    factor = _clamp(steering.entropy_factor * change, 1, MOST_ENTROPY_FACTOR)
    return steering._replace(entropy_factor=factor, first_entropy=first)


def _clamp(value: float, least: float, most: float) -> float:
    return min(most, max(least, value))
