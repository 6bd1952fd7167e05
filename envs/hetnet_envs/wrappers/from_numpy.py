"""A batched environment that is written in NumPy, as one in tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hetnet_envs.interface import Observation, TeamEnv, Transition, rounded_features
from hetnet_envs.spaces import is_wide
from hetnet_envs.wrappers.wrapper import Wrapper


class FromNumpy(Wrapper):
    """Every array is copied, so the environment may reuse its own."""

    def __init__(self, inner: TeamEnv, device: torch.device) -> None:
        super().__init__(inner, inner.team)
        self.device = device
        self._dtypes = [np.float64 if is_wide(kind.observation_space) else np.float32 for kind in self.team.classes]

    def drop_episodes(self, which: Tensor) -> Observation | None:
        array: Any = np.array(which.numpy(force=True))
        return super().drop_episodes(array)

    def step(self, actions: Sequence[Tensor]) -> Transition:
        arrays: Any = [np.array(chosen.numpy(force=True)) for chosen in actions]
        given = self.inner.step(arrays)
        return Transition(
            self.view(given.observation),
            self._tensor(given.reward, np.float32),
            self._tensor(given.terminated, bool),
            self._tensor(given.truncated, bool),
            self._tensor(given.done, bool),
            None if given.final is None else self.view(given.final),
            self._tensor(given.success, bool),
            self._tensor(given.counts, np.float32),
            self._tensor(given.arrival_reward, np.float32),
            self._infos(given.infos),
            self._tensor(given.idle, bool),
        )

    def render(self, links: Tensor | None = None) -> NDArray[np.uint8]:
        array: Any = None if links is None else links.numpy(force=True)
        return self.inner.render(array)

    def view(self, given: Observation) -> Observation:
        features, remainders = rounded_features(list(map(self._tensor, given.features, self._dtypes)))
        masks = None if given.action_masks is None else tuple(self._tensor(mask, bool) for mask in given.action_masks)
        return Observation(
            features,
            self._tensor(given.new_life, bool),
            self._tensor(given.active, bool),
            masks,
            self._tensor(given.positions, np.float32),
            self._tensor(given.state, np.float32),
            remainders,
            self._tensor(given.hears, bool),
        )

    def _infos(self, infos: Mapping[str, Any] | None) -> dict[str, Tensor | None] | None:
        if infos is None:
            return None
        return {name: self._tensor(infos[name], np.float64) if name in self.wants_infos else None for name in infos}

    def _tensor(self, values: Any, dtype: type) -> Any:
        return None if values is None else torch.from_numpy(np.array(values, dtype, order="C")).to(self.device)
