"""From PettingZoo's dictionaries to the batched interface's tensors, and back."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from hetnet_envs.interface import Observation
from hetnet_envs.sets import BoundedSequence
from hetnet_envs.spaces import ActionLayout, Space, is_wide
from hetnet_envs.support.errors import EnvironmentFault
from hetnet_envs.support.records import map_tensors
from hetnet_envs.team import Team

COORDINATES = 3  # positions with fewer are padded with zeros
_STATE = "state(), which --critic_state false leaves unread,"
_LARGEST = np.finfo(np.float32).max
_MISFITS = (ValueError, TypeError, KeyError, IndexError)


class CopyObservation(NamedTuple):
    """One copy at one moment. Agents are keyed as the environment keys them."""

    observations: Mapping[Any, Any]  # of the agents that are present
    infos: Mapping[Any, Any]
    new_lives: set[Any]
    step: int
    state: Any = None


def flatten(space: Space, values: Sequence[Any]) -> NDArray[Any]:
    """A row of `gymnasium.spaces.flatten` for each value, but one that does not fit the space is an error."""
    if isinstance(space, spaces.Dict):
        return np.hstack([flatten(part, [value[key] for value in values]) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return np.hstack([flatten(part, column) for part, *column in zip(space, *values, strict=True)])
    if isinstance(space, BoundedSequence):
        return _padded(space, [space.items(value) for value in values])
    array = np.asarray(values)
    if (shape := array.shape[1:]) != space.shape and not math.prod(shape) == math.prod(space.shape or ()) == 1:
        raise ValueError(f"its shape is {shape}, but its space has {space.shape}")
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        return np.array([_one_hot(space, value) for value in values])
    rows = np.asarray(array, np.float64 if is_wide(space) else np.float32).reshape(len(values), -1)
    if not (np.abs(rows) <= _LARGEST).all():
        raise ValueError("it holds NaN or infinity")
    return rows


def _padded(space: BoundedSequence, sets: list[list[Any]]) -> NDArray[Any]:
    present = np.arange(space.limit) < np.array([len(items) for items in sets])[:, None]
    rows = np.zeros((*present.shape, 1 + spaces.flatdim(space.feature_space)))
    if present.any():
        rows[present, 0] = 1
        rows[present, 1:] = flatten(space.feature_space, [item for items in sets for item in items])
    return rows.reshape(len(sets), -1)


def _one_hot(space: Space, value: Any) -> NDArray[Any]:
    array = np.asarray(value)
    whole = array.reshape(space.shape or ()).astype(space.dtype) if np.isfinite(array).all() else None
    if whole is None or not space.contains(whole):
        raise ValueError(f"{value!r} is not in {space}")
    return np.asarray(spaces.flatten(space, whole))


class _Value(NamedTuple):
    """One observation or state, and where it comes from."""

    row: int
    value: Any
    agent: Any  # None for a state
    step: int

    def read(self, read: Callable[[Any], NDArray[Any]]) -> NDArray[Any]:
        try:
            return read(self.value)
        except _MISFITS as error:
            source = _STATE if self.agent is None else f"the observation of {self.agent}"
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise EnvironmentFault(f"{source} at step {self.step} is wrong: {reason}") from error


def _fill(table: NDArray[Any], space: Space, given: Sequence[_Value]) -> None:
    """All at once, and one by one only to find which is wrong."""
    if not given:
        return
    rows, values, *_ = zip(*given, strict=True)
    try:
        flat = flatten(space, values)
    except _MISFITS:
        flat = np.vstack([it.read(lambda value: flatten(space, [value])) for it in given])
    table.reshape(-1, table.shape[-1])[list(rows)] = flat


def _coordinates(position: Any) -> list[float]:
    """NaN if it is not a point: the key may mean something else, such as a trader's position."""
    try:
        numbers = np.asarray(position, float).ravel().tolist()
    except (ValueError, TypeError):
        numbers = []
    return [*numbers, 0.0, 0.0][:COORDINATES] if 0 < len(numbers) <= COORDINATES else [math.nan] * COORDINATES


def info_of(infos: Mapping[Any, Any], agent: Any) -> Mapping[str, Any]:
    return infos.get(agent) or {}


class Packer:
    def __init__(self, team: Team, device: torch.device) -> None:
        self.team = team
        self.device = device
        self.layouts = [ActionLayout(kind.action_space) for kind in team.classes]
        observed = [(len(kind.agents), kind.observation_space) for kind in team.classes]
        self._forms = [
            ((count, spaces.flatdim(space)), np.float64 if is_wide(space) else np.float32) for count, space in observed
        ]
        # An agent's class, its place in that class, and its place in the team.
        self.places = {
            agent: (index, place, team.slices[index].start + place)
            for index, kind in enumerate(team.classes)
            for place, agent in enumerate(kind.agents)
        }

    def pack(self, observed_copies: Sequence[CopyObservation], wants_state: bool = False) -> Observation:
        """One observation for all copies. An agent with no position gets NaN there."""
        envs, classes, counts = len(observed_copies), self.team.classes, self.team.counts
        features = [np.zeros((envs, *shape), dtype) for shape, dtype in self._forms]
        masks = [np.ones((envs, n, sum(layout.choices)), bool) for n, layout in zip(counts, self.layouts, strict=True)]
        active, new_life = np.zeros((2, envs, len(self.places)), bool)
        positions = np.full((envs, len(self.places), COORDINATES), np.nan, np.float32)
        hears = np.ones((envs, len(self.places), len(self.places)), bool)
        seen: list[list[_Value]] = [[] for _ in classes]
        for copy, observed in enumerate(observed_copies):
            for agent, value in observed.observations.items():
                (kind, place, index), info = self.places[str(agent)], info_of(observed.infos, agent)
                seen[kind].append(given := _Value(copy * counts[kind] + place, value, agent, observed.step))
                active[copy, index], new_life[copy, index] = True, agent in observed.new_lives
                holder = value if isinstance(value, dict) and "action_mask" in value else info
                if (mask := holder.get("action_mask")) is not None:
                    masks[kind][copy, place] = given._replace(value=mask).read(self.layouts[kind].flatten_mask)
                if "position" in info:
                    positions[copy, index] = _coordinates(info["position"])
                if (listeners := info.get("heard_by")) is not None:
                    hears[copy, :, index] = self._flags(listeners, f"heard_by of {agent} at step {observed.step}")
        for table, agent_class, values in zip(features, classes, seen, strict=True):
            _fill(table, agent_class.observation_space, values)
        exact = list(map(torch.from_numpy, features))
        rounded = tuple(values.float() for values in exact)
        remainders = tuple(None if a is b else (a - b).float() for a, b in zip(exact, rounded, strict=True))
        packed = Observation(
            rounded,
            torch.from_numpy(new_life),
            torch.from_numpy(active),
            tuple(map(torch.from_numpy, masks)),
            torch.from_numpy(positions),
            self._states(observed_copies) if wants_state else None,
            remainders if any(rest is not None for rest in remainders) else None,
            torch.from_numpy(hears),
        )
        return packed if self.device.type == "cpu" else map_tensors(lambda tensor: tensor.to(self.device), packed)

    def _flags(self, agents: Any, source: str) -> NDArray[np.bool_]:
        """For each of the team, whether it is among these."""
        if isinstance(agents, str | Mapping) or not isinstance(agents, Iterable):
            raise EnvironmentFault(f"{source} is {agents!r}, but must be a list of agents")
        flags = np.zeros(len(self.places), bool)
        for agent in map(str, agents):
            if agent not in self.places:
                raise EnvironmentFault(f"{source} names {agent}, which is not in the team ({', '.join(self.places)})")
            flags[self.places[agent][2]] = True
        return flags

    def _states(self, observed_copies: Sequence[CopyObservation]) -> Tensor | None:
        if (space := self.team.state_space) is None:
            return None
        states = np.zeros((len(observed_copies), spaces.flatdim(space)), np.float32)
        given = [_Value(copy, observed.state, None, observed.step) for copy, observed in enumerate(observed_copies)]
        _fill(states, space, [it for it in given if it.value is not None])
        return torch.from_numpy(states)

    def unpack(self, actions: Sequence[Tensor], agents: Sequence[Sequence[Any]]) -> list[dict[Any, Any]]:
        """For each copy, the actions of its listed agents as members of their spaces."""
        columns = [by_class.tolist() for by_class in actions]

        def action(copy: int, agent: Any) -> Any:
            kind, place, _ = self.places[str(agent)]
            return self.layouts[kind].to_action(columns[kind][copy][place])

        return [{agent: action(copy, agent) for agent in listed} for copy, listed in enumerate(agents)]
