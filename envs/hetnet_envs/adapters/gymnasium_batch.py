"""Several instances of a Gymnasium environment with one agent, as one batched environment."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from operator import call
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hetnet_envs.adapters.mask_methods import has_mask_method, mask_reader
from hetnet_envs.adapters.normalizing_wrappers import WrapperStatistics
from hetnet_envs.adapters.opened_envs import OpenedEnvs
from hetnet_envs.adapters.other_interfaces import first_gymnasium_step, gymnasium_reset
from hetnet_envs.adapters.single_agent import Flags, Info, SingleAgentBatch, team_of_one
from hetnet_envs.interface import Observation, Transition
from hetnet_envs.spaces import Space
from hetnet_envs.team import Team


def find_agent(
    env: Any, classes: Mapping[str, Sequence[str]] | None, max_set_size: int, options: Mapping[str, Any]
) -> Team:
    in_infos = gymnasium_reset(env, 0, options)[1].get("action_mask") is not None
    masks = "apart" if has_mask_method(env) else "infos" if in_infos else None
    return team_of_one(env.observation_space, env.action_space, classes, max_set_size, masks)


class GymnasiumBatch(SingleAgentBatch):
    def __init__(self, team: Team, envs: Sequence[Any], opened: OpenedEnvs, device: torch.device) -> None:
        super().__init__(team, len(envs), opened, device, WrapperStatistics(envs))
        self.envs, self.shown = envs, envs[0]
        self._steppers: list[Any] = [partial(first_gymnasium_step, env) for env in envs]
        self._mask_readers = [mask_reader(env, [0], lambda _: self.kind.action_space) for env in envs]
        self._masks: list[Any] = [None] * len(envs)

    def declared_spaces(self) -> Iterable[Space]:
        return [self.envs[0].observation_space]

    def reset(self, seed: int) -> Observation:
        observations, infos = zip(*self._restart({row: seed + row for row in range(self.num_envs)}), strict=True)
        return self.observation(self.read(self.everyone, observations, infos), np.ones(self.num_envs, bool))

    def drop_episodes(self, which: Tensor) -> Observation:
        rows, seen = np.flatnonzero(which.numpy(force=True)), self.blank(self.num_envs)
        observations, infos = zip(*self._restart(dict.fromkeys(rows.tolist())), strict=True)
        seen.put(rows, self.read(rows, observations, infos))
        return self.observation(seen, np.ones(self.num_envs, bool))

    def step(self, actions: Sequence[Tensor]) -> Transition:
        observations, rewards, terminated, truncated, infos = map(list, zip(*self._play(actions), strict=True))
        played = self.read_step(rewards, terminated, truncated, [info or {} for info in infos])
        transition, done, infos = self.outcome(played), played.done, list(played.infos)
        if self._mask_readers[0]:
            infos = self._all_with_masks(infos, done)
        last = None
        if len(rows := self.needs_final(played)):  # read before any restart, since an environment may reuse its arrays
            last = self.read(rows, [observations[row] for row in rows], [infos[row] for row in rows])
        if self.on_ending and done[0]:
            self.on_ending()
        ended = np.flatnonzero(done).tolist()
        for row, start in zip(ended, self._restart(dict.fromkeys(ended)), strict=True):
            observations[row], infos[row] = start
        seen = self.read(self.everyone, observations, infos)
        return transition(self.observation(seen, done), final=self.with_last(seen, rows, last))

    def _play(self, actions: Sequence[Tensor]) -> list[Any]:
        steppers, chosen = self._steppers, self.members(actions)
        if isinstance(steppers[0], partial):  # only a first step is checked for other interfaces
            self._steppers = [env.step for env in self.envs]
        if self.opened.threaded:
            return self.opened.call_all(dict(enumerate(map(partial, steppers, chosen))))
        return list(map(call, steppers, chosen))

    def _restart(self, seeds: Mapping[int, int | None]) -> list[tuple[Any, Info]]:
        self.steps[list(seeds)] = 0
        return self.opened.call_all({row: partial(self._reset_one, row, seed) for row, seed in seeds.items()})

    def _reset_one(self, row: int, seed: int | None) -> tuple[Any, Info]:
        observation, info = gymnasium_reset(self.envs[row], seed, self.options)
        return observation, self._with_mask(row, info, is_over=False)

    def _all_with_masks(self, infos: Sequence[Info], done: Flags) -> list[Info]:
        calls = {row: partial(self._with_mask, row, info, done[row]) for row, info in enumerate(infos)}
        return self.opened.call_all(calls)

    def _with_mask(self, row: int, info: Info, is_over: bool) -> Info:
        """Adds the mask of `action_masks()`. That may fail once the episode is over, and then the last one stands."""
        if (read_masks := self._mask_readers[row]) is None:
            return info
        with suppress(Exception) if is_over else nullcontext():
            self._masks[row] = read_masks([0]).get(0)
        return {"action_mask": self._masks[row], **info}
