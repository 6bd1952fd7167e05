"""Running a policy on Dict spaces that have the keys that it was trained on, but in another order."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import Tensor

from hetnet_envs.interface import Observation, TeamEnv, Transition
from hetnet_envs.sets import BoundedSequence
from hetnet_envs.spaces import ActionLayout, Space, by_plain_key, plain_key
from hetnet_envs.support.records import as_index
from hetnet_envs.team import Team
from hetnet_envs.wrappers.wrapper import Wrapper

Columns = list[int] | None  # None if nothing moves


def ordered_like(space: Space, like: Space | None) -> Space:
    """`space` with its keys in the order of `like`. Parts that do not match stay, for a later check to report."""
    if isinstance(space, spaces.Dict) and isinstance(like, spaces.Dict):
        own_keys = {plain_key(key): key for key in space}
        if own_keys.keys() == (wanted := by_plain_key(like)).keys():
            keys = [own_keys[name] for name in wanted]
            return spaces.Dict([(key, ordered_like(space[key], wanted[plain_key(key)])) for key in keys])
    if isinstance(space, spaces.Tuple) and isinstance(like, spaces.Tuple) and len(space) == len(like):
        return spaces.Tuple(map(ordered_like, space, like))
    if isinstance(space, BoundedSequence) and isinstance(like, BoundedSequence):
        return BoundedSequence(ordered_like(space.feature_space, like.feature_space), space.limit, space.stack)
    return space


def _parts_by_key(space: "spaces.Dict | spaces.Tuple[Any]") -> dict[Any, Space]:
    return dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))


def _sources(space: Space, ordered: Space, width: Callable[[Space], int], start: int = 0) -> list[int]:
    """For each column of `ordered`, its place among those of `space`. `width` counts a space's columns."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and isinstance(ordered, spaces.Dict | spaces.Tuple):
        parts, wanted = _parts_by_key(space), _parts_by_key(ordered)
        starts = dict(zip(parts, np.cumsum([start, *map(width, parts.values())]).tolist(), strict=False))
        return [column for key in wanted for column in _sources(parts[key], wanted[key], width, starts[key])]
    if isinstance(space, BoundedSequence) and isinstance(ordered, BoundedSequence):
        row = [0, *_sources(space.feature_space, ordered.feature_space, width, 1)]
        return [start + index * len(row) + column for index in range(space.limit) for column in row]
    return list(range(start, start + width(space)))


def _permutation(space: Space, ordered: Space, *widths: Callable[[Space], int]) -> Columns:
    """The columns of `space` in the order of `ordered`. Each of `widths` counts one block of the columns."""
    columns: list[int] = []
    for width in widths:
        columns += _sources(space, ordered, width, len(columns))
    return None if columns == sorted(columns) else columns


def _options(space: Space) -> int:
    return sum(ActionLayout(space).choices)


def _choices(space: Space) -> int:
    return len(ActionLayout(space).choices)


def _numbers(space: Space) -> int:
    return len(ActionLayout(space).low)


def _take(values: Tensor, columns: Columns) -> Tensor:
    return values if columns is None else values[..., as_index(columns, values.device)]


class KeyOrder:
    """Converts observations and actions between `given` and `team`, which is `given` in the key order of `like`."""

    def __init__(self, given: Team, like: Team) -> None:
        known, classes = {kind.name: kind for kind in like.classes}, []
        self._features, self._masks, self._actions = list[Columns](), list[Columns](), list[Columns]()
        for kind in given.classes:
            trained = known.get(kind.name, kind)
            observation_space = ordered_like(kind.observation_space, trained.observation_space)
            action_space = ordered_like(kind.action_space, trained.action_space)
            classes.append(replace(kind, observation_space=observation_space, action_space=action_space))
            self._features.append(_permutation(kind.observation_space, observation_space, spaces.flatdim))
            self._masks.append(_permutation(kind.action_space, action_space, _options))
            self._actions.append(_permutation(action_space, kind.action_space, _choices, _numbers))
        state, self._state = given.state_space, None
        if given.state_space is not None:
            state = ordered_like(given.state_space, like.state_space)
            self._state = _permutation(given.state_space, state, spaces.flatdim)
        self.team = replace(given, classes=classes, state_space=state)
        self.differs = self.team.to_data() != given.to_data()

    def observation(self, given: Observation) -> Observation:
        masks, remainders = given.action_masks, given.remainders
        if remainders is not None:
            pairs = zip(remainders, self._features, strict=True)
            remainders = tuple(None if rest is None else _take(rest, columns) for rest, columns in pairs)
        return given._replace(
            features=tuple(map(_take, given.features, self._features)),
            action_masks=None if masks is None else tuple(map(_take, masks, self._masks)),
            state=None if given.state is None else _take(given.state, self._state),
            remainders=remainders,
        )

    def actions(self, chosen: Sequence[Tensor]) -> list[Tensor]:
        """The policy's actions, in the key order of the given team."""
        return list(map(_take, chosen, self._actions))

    def ordered_actions(self, given: Sequence[Tensor]) -> list[Tensor]:
        """The inverse of `actions`."""
        inverses = [None if columns is None else np.argsort(columns).tolist() for columns in self._actions]
        return list(map(_take, given, inverses))


class Reordered(Wrapper):
    def __init__(self, inner: TeamEnv, order: KeyOrder) -> None:
        super().__init__(inner, order.team)
        self._order = order

    def view(self, observation: Observation) -> Observation:
        return self._order.observation(observation)

    def step(self, actions: Sequence[Tensor]) -> Transition:
        return self.viewed(self.inner.step(self._order.actions(actions)))

    def joint_actions(self, actions: Sequence[Tensor]) -> list[Tensor]:
        return self._order.ordered_actions(super().joint_actions(self._order.actions(actions)))
