"""From PettingZoo's dictionaries to the batched interface's tensors, and back."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from hetnet_envs.errors import EnvironmentFault
from hetnet_envs.interface import Observation
from hetnet_envs.records import map_tensors
from hetnet_envs.spaces import ActionLayout, Space
from hetnet_envs.team import Team

COORDINATES = 3  # positions with fewer are padded with zeros


class Glimpse(NamedTuple):
    """One copy at one moment. Agents are keyed as the environment keys them."""

    observations: Mapping[Any, Any]  # of the agents that are present
    infos: Mapping[Any, Any]
    new_lives: set[Any]
    step: int
    state: Any = None


def _finite(value: Any) -> NDArray[np.float32]:
    flat = np.asarray(value, np.float32).ravel()
    if not math.isfinite(flat.dot(flat)) and not np.isfinite(flat).all():  # the first test is the quick one
        raise ValueError("it holds NaN or infinity")
    return flat


def flatten(space: Space, value: Any) -> NDArray[Any]:
    """`gymnasium.spaces.flatten`, but a value that does not fit its space is an error, not a wrong answer."""
    if type(space) is spaces.Box and np.shape(value) == space.shape:  # the usual case, taken first for speed
        return _finite(value)
    if isinstance(space, spaces.Dict):
        return np.concatenate([flatten(part, value[key]) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return np.concatenate([flatten(part, own) for part, own in zip(space, value, strict=True)])
    array = np.asarray(value)
    if array.shape != space.shape and not (array.size == 1 and np.prod(space.shape or ()) == 1):
        raise ValueError(f"its shape is {array.shape}, but its space has {space.shape}")
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return _finite(array)
    whole = array.reshape(space.shape or ()).astype(space.dtype) if np.isfinite(array).all() else None
    if whole is None or not space.contains(whole):
        raise ValueError(f"{value!r} is not in {space}")
    return np.asarray(spaces.flatten(space, whole))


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
        # An agent's class, its place in that class, and its place in the team.
        self.places = {
            agent: (index, place, team.slices[index].start + place)
            for index, kind in enumerate(team.classes)
            for place, agent in enumerate(kind.agents)
        }

    def pack(self, glimpses: Sequence[Glimpse | None], wants_state: bool = False) -> Observation:
        """One observation for all copies. An agent with no position gets NaN there; a None copy is left empty."""
        envs, classes = len(glimpses), self.team.classes
        features = [np.zeros((envs, len(k.agents), spaces.flatdim(k.observation_space)), np.float32) for k in classes]
        masks = [
            np.ones((envs, n, sum(own.choices)), bool) for n, own in zip(self.team.counts, self.layouts, strict=True)
        ]
        active, new_life = np.zeros((2, envs, len(self.places)), bool)
        positions = np.full((envs, len(self.places), COORDINATES), np.nan, np.float32)
        state_space = self.team.state_space if wants_state else None
        state = None if state_space is None else np.zeros((envs, spaces.flatdim(state_space)), np.float32)
        for copy, glimpse in enumerate(glimpses):
            if glimpse is None:
                continue
            source = "state(), which --critic_state false leaves unread,"
            try:
                if state is not None and state_space is not None and glimpse.state is not None:
                    state[copy] = flatten(state_space, glimpse.state)
                for agent, observed in glimpse.observations.items():
                    source = f"the observation of {agent}"
                    kind, place, index = self.places[str(agent)]
                    info = info_of(glimpse.infos, agent)
                    features[kind][copy, place] = flatten(classes[kind].observation_space, observed)
                    active[copy, index], new_life[copy, index] = True, agent in glimpse.new_lives
                    holder = observed if isinstance(observed, dict) and "action_mask" in observed else info
                    if holder.get("action_mask") is not None:
                        masks[kind][copy, place] = self.layouts[kind].flatten_mask(holder["action_mask"])
                    if "position" in info:
                        positions[copy, index] = _coordinates(info["position"])
            except (ValueError, TypeError, KeyError, IndexError) as error:
                reason = f"{error} is missing" if isinstance(error, KeyError) else error
                raise EnvironmentFault(f"{source} at step {glimpse.step} is wrong: {reason}") from error
        packed = Observation(
            tuple(map(torch.from_numpy, features)),
            torch.from_numpy(new_life),
            torch.from_numpy(active),
            tuple(map(torch.from_numpy, masks)),
            torch.from_numpy(positions),
            None if state is None else torch.from_numpy(state),
        )
        return map_tensors(lambda tensor: tensor.to(self.device), packed)

    def unpack(self, actions: Sequence[Tensor], agents: Sequence[Sequence[Any]]) -> list[dict[Any, Any]]:
        """For each copy, the actions of its listed agents as members of their spaces."""
        columns = [own.tolist() for own in actions]

        def action(copy: int, agent: Any) -> Any:
            kind, place, _ = self.places[str(agent)]
            return self.layouts[kind].to_action(columns[kind][copy][place])

        return [{agent: action(copy, agent) for agent in listed} for copy, listed in enumerate(agents)]
