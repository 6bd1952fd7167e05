"""A team of one in many environments. With no dictionaries by agent, all of them are read at once."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from hetnet_envs.adapters.adapter import Adapter
from hetnet_envs.adapters.flattening import MISFITS, flatten, one_by_one
from hetnet_envs.adapters.infos import as_number, look_up, names_in, verdict
from hetnet_envs.adapters.packing import all_coordinates
from hetnet_envs.adapters.pettingzoo_env import checked_rewards
from hetnet_envs.interface import COORDINATES, Observation, Transition, rounded_features
from hetnet_envs.sets import bounded
from hetnet_envs.spaces import ActionLayout, Space, is_wide, without_text
from hetnet_envs.team import Team, find_classes

AGENT = "agent_0"
Info = Mapping[str, Any]
Flags = NDArray[np.bool_]


def team_of_one(
    observed: Space, acted: Space, classes: Mapping[str, Sequence[str]] | None, max_set_size: int, masks: Any
) -> Team:
    """`masks` is as in `AgentClass`."""
    [kind] = find_classes({AGENT: (bounded(without_text(observed)[0], max_set_size), acted)}, classes)
    return Team([replace(kind, masks=masks) if ActionLayout(acted).choices else kind])


class Seen(NamedTuple):
    """What the agent perceives, with a row for each environment."""

    features: NDArray[Any]
    masks: Flags
    positions: NDArray[np.float32]

    def put(self, rows: NDArray[np.intp], others: "Seen") -> None:
        for whole, part in zip(self, others, strict=True):
            whole[rows] = part


class Played(NamedTuple):
    """What one step of all environments led to, before any restart."""

    rewards: NDArray[np.float32]
    terminated: Flags
    truncated: Flags
    infos: Sequence[Info]

    @property
    def done(self) -> Flags:
        return self.terminated | self.truncated


class SingleAgentBatch(Adapter):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        [self.kind] = self.team.classes
        self.layout = ActionLayout(self.kind.action_space)
        space = self.kind.observation_space
        self._row = np.dtype((np.float64 if is_wide(space) else np.float32, (spaces.flatdim(space),)))
        self.steps = np.zeros(self.num_envs, int)  # of each episode, for error messages
        self.everyone = np.arange(self.num_envs)
        self._present = torch.ones(self.num_envs, 1, dtype=torch.bool, device=self.device)
        self._hears = self._present[..., None]

    def members(self, actions: Sequence[Tensor]) -> list[Any]:
        """Each environment's action, as a member of the action space."""
        return self.layout.to_actions(actions[0].numpy(force=True)[:, 0])

    def read_step(self, rewards: Any, terminated: Any, truncated: Any, infos: Sequence[Info]) -> Played:
        self.steps += 1
        return Played(self._rewards(rewards), *_endings(terminated, truncated), infos)

    def needs_final(self, played: Played) -> NDArray[np.intp]:
        """The environments whose last observation is learned from."""
        return np.flatnonzero(played.done if self.wants_final else played.truncated)

    def blank(self, count: int) -> Seen:
        masks = np.ones((count, sum(self.layout.choices)), bool)
        return Seen(np.zeros(count, self._row), masks, np.full((count, COORDINATES), np.nan, np.float32))

    def read(self, rows: NDArray[np.intp], observations: Sequence[Any], infos: Sequence[Info]) -> Seen:
        """The observations and infos of the environments `rows`, as new arrays."""
        space, (features, masks, positions) = self.kind.observation_space, self.blank(len(rows))
        features[:] = self._checked(partial(flatten, space), observations, rows)
        holders = infos
        if isinstance(space, spaces.Dict):
            pairs = zip(observations, infos, strict=True)
            holders = [observation if "action_mask" in observation else info for observation, info in pairs]
        if given := _under("action_mask", holders):
            masks[list(given)] = self._checked(self.layout.flatten_masks, list(given.values()), rows[list(given)])
        if given := _under("position", infos):
            positions[list(given)] = all_coordinates(list(given.values()))
        return Seen(features, masks, positions)

    def observation(self, seen: Seen, new_life: Flags, active: Flags | None = None) -> Observation:
        features, remainders = rounded_features([self._tensor(seen.features[:, None])])
        return Observation(
            features,
            self._tensor(new_life[:, None]),
            self._present if active is None else self._tensor(active[:, None]),
            (self._tensor(seen.masks[:, None]),),
            self._tensor(seen.positions[:, None]),
            remainders=remainders,
            hears=self._hears,
        )

    def with_last(self, seen: Seen, rows: NDArray[np.intp], last: Seen | None) -> Observation | None:
        """`Transition.final`: `seen`, with the `last` observations in their `rows`."""
        if last is None:
            return None
        final = Seen(*map(np.copy, seen))
        final.put(rows, last)
        return self.observation(final, np.zeros(self.num_envs, bool))

    def outcome(self, played: Played) -> Callable[..., Transition]:
        """The transition, lacking only its observations. Made before any restart, which may reuse the infos."""
        done, success = played.done, np.zeros(self.num_envs, bool)
        for row in np.flatnonzero(done).tolist():
            if (found := verdict([played.infos[row]])) is not None:
                self.reports_success, success[row] = True, found
        return partial(
            Transition,
            reward=self._tensor(played.rewards[:, None]),
            terminated=self._tensor(played.terminated[:, None]),
            truncated=self._tensor(played.truncated[:, None]),
            done=self._tensor(done),
            success=self._tensor(success) if self.reports_success and not self.team.sides else None,
            infos=self._metrics(played.infos) if self.wants_infos else None,
        )

    def _metrics(self, infos: Sequence[Info]) -> dict[str, Tensor | None]:
        if not self._info_names.issuperset(self.wants_infos):
            self._info_names.update(name for info in infos for name in names_in(info))
        metrics: dict[str, Tensor | None] = dict.fromkeys(self._info_names)
        for name in self._info_names.intersection(self.wants_infos):
            by_env = zip(infos, self.steps.tolist(), strict=True)
            metrics[name] = self._tensor(
                np.array([as_number(look_up(info, name), name, step) for info, step in by_env])
            )
        return metrics

    def _rewards(self, rewards: Sequence[Any]) -> NDArray[np.float32]:
        with suppress(TypeError, ValueError):
            if (numbers := np.array(rewards, np.float32)).ndim == 1 and np.isfinite(numbers).all():
                return numbers
        by_env = zip(rewards, self.steps.tolist(), strict=True)
        return np.array([checked_rewards({AGENT: reward}, step)[AGENT] for reward, step in by_env], np.float32)

    def _checked(self, read: Callable[[Any], NDArray[Any]], values: Sequence[Any], rows: Any) -> NDArray[Any]:
        with suppress(*MISFITS):
            return read(values)
        return one_by_one(read, values, [f"the observation of {AGENT} at step {step}" for step in self.steps[rows]])


def _under(key: str, holders: Sequence[Info]) -> dict[int, Any]:
    """What the dictionaries that have `key` hold there, by their index."""
    if not any(holders):
        return {}
    return {index: value for index, holder in enumerate(holders) if (value := holder.get(key)) is not None}


def _endings(terminated: Sequence[Any], truncated: Sequence[Any]) -> tuple[Flags, Flags]:
    """An agent with several flags is done once each of its parts is terminated or truncated."""
    with suppress(ValueError):
        if (flags := np.array([terminated, truncated], bool)).ndim == 2:
            return flags[0], flags[1] & ~flags[0]
    ended = np.array([np.all(parts) for parts in terminated])
    done = np.array([np.all(np.logical_or(*parts)) for parts in zip(terminated, truncated, strict=True)])
    return ended, done & ~ended
