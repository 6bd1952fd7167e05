"""From PettingZoo's dictionaries to the batched interface's tensors, and back."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from hetnet_envs.interface import Observation
from hetnet_envs.spaces import ActionLayout, Space, is_wide
from hetnet_envs.support.errors import EnvironmentFault
from hetnet_envs.support.records import map_tensors
from hetnet_envs.team import Team

COORDINATES = 3  # positions with fewer are padded with zeros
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
    array = np.asarray(values)
    if (shape := array.shape[1:]) != space.shape and not math.prod(shape) == math.prod(space.shape or ()) == 1:
        raise ValueError(f"its shape is {shape}, but its space has {space.shape}")
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        return np.array([_one_hot(space, value) for value in values])
    rows = np.asarray(array, np.float64 if is_wide(space) else np.float32).reshape(len(values), -1)
    if not (np.abs(rows) <= np.finfo(np.float32).max).all():
        raise ValueError("it holds NaN or infinity")
    return rows


def _one_hot(space: Space, value: Any) -> NDArray[Any]:
    array = np.asarray(value)
    whole = array.reshape(space.shape or ()).astype(space.dtype) if np.isfinite(array).all() else None
    if whole is None or not space.contains(whole):
        raise ValueError(f"{value!r} is not in {space}")
    return np.asarray(spaces.flatten(space, whole))


def _read(read: Callable[[Any], NDArray[Any]], value: Any, source: str, step: int) -> NDArray[Any]:
    try:
        return read(value)
    except _MISFITS as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise EnvironmentFault(f"{source} at step {step} is wrong: {reason}") from error


def _flatten_each(
    space: Space, values: Sequence[Any], source: str, observed_copies: Sequence[CopyObservation]
) -> NDArray[Any]:
    """All at once, and one by one only to find which is wrong."""
    with suppress(*_MISFITS):
        return flatten(space, values)
    read = partial(flatten, space)
    return np.vstack(
        [_read(read, [value], source, observed.step) for value, observed in zip(values, observed_copies, strict=True)]
    )


def _coordinates(position: Any) -> list[float]:
    """NaN if it is not a point: the key may mean something else, such as a trader's position."""
    with suppress(ValueError, TypeError):
        numbers = np.asarray(position, float).ravel().tolist()
        if 0 < len(numbers) <= COORDINATES:
            return [*numbers, *[0.0] * (COORDINATES - len(numbers))]
    return [math.nan] * COORDINATES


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
        envs, classes = len(observed_copies), self.team.classes
        features = [np.zeros((envs, *shape), dtype) for shape, dtype in self._forms]
        masks = [
            np.ones((envs, n, sum(layout.choices)), bool)
            for n, layout in zip(self.team.counts, self.layouts, strict=True)
        ]
        active, new_life = np.zeros((2, envs, len(self.places)), bool)
        positions = np.full((envs, len(self.places), COORDINATES), np.nan, np.float32)
        present_in = defaultdict(list)
        for copy, observed in enumerate(observed_copies):
            for agent in observed.observations:
                present_in[agent].append(copy)
        for agent, copies in present_in.items():
            (kind, place, index), source = self.places[str(agent)], f"the observation of {agent}"
            chosen, rows = [observed_copies[copy] for copy in copies], np.array(copies)
            values = [observed.observations[agent] for observed in chosen]
            features[kind][rows, place] = _flatten_each(classes[kind].observation_space, values, source, chosen)
            active[rows, index], new_life[rows, index] = True, [agent in observed.new_lives for observed in chosen]
            for copy, observed, value in zip(copies, chosen, values, strict=True):
                info = info_of(observed.infos, agent)
                holder = value if isinstance(value, dict) and "action_mask" in value else info
                if (mask := holder.get("action_mask")) is not None:
                    masks[kind][copy, place] = _read(self.layouts[kind].flatten_mask, mask, source, observed.step)
                if "position" in info:
                    positions[copy, index] = _coordinates(info["position"])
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
        )
        return map_tensors(lambda tensor: tensor.to(self.device), packed)

    def _states(self, observed_copies: Sequence[CopyObservation]) -> Tensor | None:
        if (space := self.team.state_space) is None:
            return None
        states = np.zeros((len(observed_copies), spaces.flatdim(space)), np.float32)
        if copies := [copy for copy, observed in enumerate(observed_copies) if observed.state is not None]:
            chosen, source = (
                [observed_copies[copy] for copy in copies],
                "state(), which --critic_state false leaves unread,",
            )
            states[copies] = _flatten_each(space, [observed.state for observed in chosen], source, chosen)
        return torch.from_numpy(states)

    def unpack(self, actions: Sequence[Tensor], agents: Sequence[Sequence[Any]]) -> list[dict[Any, Any]]:
        """For each copy, the actions of its listed agents as members of their spaces."""
        columns = [by_class.tolist() for by_class in actions]

        def action(copy: int, agent: Any) -> Any:
            kind, place, _ = self.places[str(agent)]
            return self.layouts[kind].to_action(columns[kind][copy][place])

        return [{agent: action(copy, agent) for agent in listed} for copy, listed in enumerate(agents)]
