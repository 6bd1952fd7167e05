"""Gymnasium's `NormalizeObservation` and `NormalizeReward`, whose running statistics are part of what a policy learned.

Left alone, each new environment would start them anew. Here all environments of a run share one set, which is saved.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Moments = NDArray[np.float64]  # [3, ...]: the count, the sum and the sum of squares


class SharedMoments:
    """Takes the place of a wrapper's `RunningMeanStd`."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.frozen = False
        self.sums, self.added = np.zeros((2, 3, *shape))  # the run's totals, and this process's additions

    def update(self, batch: NDArray[Any]) -> None:
        if not self.frozen:
            values = np.asarray(batch, np.float64)
            self.added[0] += len(values)
            self.added[1] += values.sum(0)
            self.added[2] += np.square(values).sum(0)

    @property
    def mean(self) -> NDArray[np.float64]:
        count, total, _ = self.sums + self.added
        return np.asarray(total / np.maximum(count, 1))

    @property
    def var(self) -> NDArray[np.float64]:
        count, _, squares = self.sums + self.added
        return np.where(count > 1, np.maximum(squares / np.maximum(count, 1) - np.square(self.mean), 0), 1)


def _normalizing_wrappers(env: Any) -> Iterator[tuple[Any, str]]:
    """Each wrapper with running moments, and the attribute that holds them. Skips those that the user has frozen."""
    seen = set()
    while hasattr(env, "__dict__") and id(env) not in seen:
        seen.add(id(env))
        for name in ("obs_rms", "return_rms"):
            if hasattr(vars(env).get(name), "update") and getattr(env, "update_running_mean", False):
                yield env, name
        env = vars(env).get("env")


class WrapperStatistics:
    """The running moments that `envs` share, from the outermost wrapper inwards. False if there are none."""

    def __init__(self, envs: Iterable[Any] = ()) -> None:
        self.moments: list[SharedMoments] = []
        self.scales_rewards = False
        for env in envs:
            for depth, (wrapper, name) in enumerate(_normalizing_wrappers(env)):
                if depth == len(self.moments):
                    self.moments.append(SharedMoments(np.shape(getattr(wrapper, name).mean)))
                setattr(wrapper, name, self.moments[depth])
                self.scales_rewards |= name == "return_rms"

    def including(self, inner_envs: Iterable[Any]) -> "WrapperStatistics":
        """Adds the moments of a vector environment's parts, after those of its own wrappers."""
        inner = WrapperStatistics(inner_envs)
        self.moments += inner.moments
        self.scales_rewards |= inner.scales_rewards
        return self

    def __bool__(self) -> bool:
        return bool(self.moments)

    def read(self) -> list[Moments]:
        return [moments.sums.copy() for moments in self.moments]

    def fits(self, saved: Sequence[Moments]) -> bool:
        return [sums.shape for sums in saved] == [moments.sums.shape for moments in self.moments]

    def write(self, saved: Sequence[Moments], frozen: bool = False) -> None:
        for moments, sums in zip(self.moments, saved, strict=True):
            moments.sums, moments.frozen = np.array(sums), frozen
            if frozen:
                moments.added[:] = 0

    def take_added(self) -> list[Moments]:
        """What this process has added since the last call."""
        added = [moments.added.copy() for moments in self.moments]
        for moments in self.moments:
            moments.added[:] = 0
        return added
