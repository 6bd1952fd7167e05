"""From PettingZoo's dictionaries to the batched interface's tensors, and back."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from functools import partial
from itertools import chain, compress, repeat
from operator import is_not, methodcaller
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from hetnet_envs.adapters.flattening import MISFITS, flatten, one_by_one
from hetnet_envs.interface import COORDINATES, Observation, rounded_features
from hetnet_envs.spaces import ActionLayout, is_wide
from hetnet_envs.support.errors import EnvironmentFault
from hetnet_envs.support.records import map_tensors
from hetnet_envs.team import Team

SMALL_TEAM = 64
_NO_INFO: Mapping[str, Any] = {}
_STATE = "state(), which --critic_state false leaves unread,"


class EnvObservation(NamedTuple):
    """What one environment shows at one step. Agents are keyed as the environment keys them."""

    observations: Mapping[Any, Any]  # of the agents that are present
    infos: Mapping[Any, Any]
    new_lives: Set[Any]  # the agents whose episode starts at this step
    step: int
    state: Any = None
    unlinked: Sequence[Any] = ()  # present agents that can neither send nor receive


class _Listing(NamedTuple):
    """Values from all environments as parallel lists, so that NumPy and built-in functions do the looping."""

    env_indices: NDArray[np.intp]
    agents: list[Any]  # None for a state
    values: list[Any]

    def where(self, flags: Any) -> "_Listing":
        """The entries whose flag is true."""
        chosen = np.asarray(flags, bool)
        if chosen.all():
            return self
        listed = chosen.tolist()
        agents, values = list(compress(self.agents, listed)), list(compress(self.values, listed))
        return _Listing(self.env_indices[chosen], agents, values)

    def under(self, key: str) -> "_Listing":
        """For values that are dictionaries: the entries that have `key`, with what it holds as their value."""
        if not any(self.values):
            return _Listing(self.env_indices[:0], [], [])
        found = list(map(methodcaller("get", key), self.values))
        return self._replace(values=found).where(list(map(is_not, found, repeat(None))))


class _Slots(dict[Any, int]):
    """Each agent's index in the team, by the environment's own key, which need not be a string."""

    def __missing__(self, agent: Any) -> int:
        if type(agent) is str:
            raise KeyError(agent)
        return self.setdefault(agent, self[str(agent)])


def _coordinates(position: Any) -> list[float]:
    """The point, padded with zeros. NaN if it is no point: `position` may also mean a trader's position."""
    try:
        numbers = np.asarray(position, float).ravel().tolist()
    except (ValueError, TypeError):
        numbers = []
    return [*numbers, 0.0, 0.0][:COORDINATES] if 0 < len(numbers) <= COORDINATES else [math.nan] * COORDINATES


def all_coordinates(positions: list[Any]) -> NDArray[Any]:
    with suppress(ValueError, TypeError):
        rows = np.asarray(positions, float).reshape(len(positions), -1)
        if 0 < rows.shape[1] <= COORDINATES:
            return np.pad(rows, ((0, 0), (0, COORDINATES - rows.shape[1])))
    return np.array(list(map(_coordinates, positions)))


def info_of(infos: Mapping[Any, Any], agent: Any) -> Mapping[str, Any]:
    return infos.get(agent) or {}


class Packer:
    """Converts between dictionaries by agent and a team's tensors."""

    def __init__(self, team: Team, device: torch.device) -> None:
        self.team = team
        self.device = device
        self.layouts = [ActionLayout(kind.action_space) for kind in team.classes]
        observed = [(len(kind.agents), kind.observation_space) for kind in team.classes]
        self._forms = [
            ((count, spaces.flatdim(space)), np.float64 if is_wide(space) else np.float32) for count, space in observed
        ]
        self.slots = _Slots({agent: slot for slot, agent in enumerate(team.agents)})
        self._keeps_hears: bool | None = True if len(team.agents) <= SMALL_TEAM else None

    def pack(self, observed_envs: Sequence[EnvObservation], wants_state: bool = False) -> Observation:
        """One batched observation for all environments. An agent with no position gets NaN there."""
        envs, agents = len(observed_envs), len(self.team.agents)
        observations, infos, starting = self._list(observed_envs)
        slots = self._slots_of(observations)
        active, new_life = np.zeros((2, envs, agents), bool)
        active[observations.env_indices, slots], new_life[observations.env_indices, slots] = True, starting
        features = [np.zeros((envs, *shape), dtype) for shape, dtype in self._forms]
        masks = []
        for table, kind, layout, members in zip(
            features, self.team.classes, self.layouts, self.team.slices, strict=True
        ):
            in_class = (members.start <= slots) & (slots < members.stop)
            if (of_class := observations.where(in_class)).values:
                read = partial(flatten, kind.observation_space)
                table[of_class.env_indices, slots[in_class] - members.start] = _read(read, of_class, observed_envs)
            masks.append(np.ones((envs, len(kind.agents), sum(layout.choices)), bool))
            mask_sources = infos.where(in_class)
            if isinstance(kind.observation_space, spaces.Dict):
                pairs = zip(of_class.values, mask_sources.values, strict=True)
                dictionaries = [observation if "action_mask" in observation else info for observation, info in pairs]
                mask_sources = mask_sources._replace(values=dictionaries)
            if (given := mask_sources.under("action_mask")).values:
                rows = _read(layout.flatten_masks, given, observed_envs)
                masks[-1][given.env_indices, self._slots_of(given) - members.start] = rows
        positions = np.full((envs, agents, COORDINATES), np.nan, np.float32)
        if (placed := infos.under("position")).values:
            positions[placed.env_indices, self._slots_of(placed)] = all_coordinates(placed.values)
        hears = self._hears(infos.under("heard_by"), observed_envs)
        rounded, remainders = rounded_features(list(map(torch.from_numpy, features)))
        packed = Observation(
            rounded,
            torch.from_numpy(new_life),
            torch.from_numpy(active),
            tuple(map(torch.from_numpy, masks)),
            torch.from_numpy(positions),
            self._states(observed_envs) if wants_state else None,
            remainders,
            None if hears is None else torch.from_numpy(hears),
        )
        if self.team.takes_turns:
            turn, given = active.copy(), infos.under("turn")
            turn[given.env_indices, self._slots_of(given)] = given.values
            packed = packed._replace(turn=torch.from_numpy(turn))
        return packed if self.device.type == "cpu" else map_tensors(lambda tensor: tensor.to(self.device), packed)

    def _list(self, observed_envs: Sequence[EnvObservation]) -> tuple[_Listing, _Listing, list[bool]]:
        """For the agents that are present: their observations, their infos, and whether their episode starts now."""
        present, by_env_infos, new_lives, *_ = zip(*observed_envs, strict=True)
        agents, counts = list(chain.from_iterable(present)), list(map(len, present))
        values = list(chain.from_iterable(map(methodcaller("values"), present)))
        infos = [
            infos.get(agent) or _NO_INFO for seen, infos in zip(present, by_env_infos, strict=True) for agent in seen
        ]
        starting = [agent in new for seen, new in zip(present, new_lives, strict=True) for agent in seen]
        env_indices = np.repeat(np.arange(len(observed_envs)), counts)
        return _Listing(env_indices, agents, values), _Listing(env_indices, agents, infos), starting

    def _slots_of(self, listing: _Listing) -> NDArray[np.intp]:
        return np.fromiter(map(self.slots.__getitem__, listing.agents), np.intp, len(listing.agents))

    def _hears(self, heard_by: _Listing, observed_envs: Sequence[EnvObservation]) -> NDArray[np.bool_] | None:
        """`[envs, receivers, senders]` from the `heard_by` infos.

        The table grows with the square of the team, so a large team gets None unless its first infos have `heard_by`.
        """
        if self._keeps_hears is None:
            self._keeps_hears = bool(heard_by.values)
        unlinked = [(row, self.slots[agent]) for row, seen in enumerate(observed_envs) for agent in seen.unlinked]
        if not self._keeps_hears:
            if unlinked:
                raise EnvironmentFault(
                    f"agents are rewarded after they have terminated, which a team of over {SMALL_TEAM} can learn from "
                    "only if it gives heard_by from its first reset on; or pay each agent by its last step"
                )
            if heard_by.values:
                raise EnvironmentFault(
                    f"a team of over {SMALL_TEAM} that gives heard_by must give it from its first reset on"
                )
            return None
        hears = np.ones((len(observed_envs), *[len(self.team.agents)] * 2), bool)
        for env_index, agent, listeners in zip(*heard_by, strict=True):
            source = f"heard_by of {agent} at step {observed_envs[env_index].step}"
            if isinstance(listeners, str | Mapping) or not isinstance(listeners, Iterable):
                raise EnvironmentFault(f"{source} is {listeners!r}, but must be a list of agents")
            hears[env_index, :, self.slots[agent]] = False
            try:
                hears[env_index, list(map(self.slots.__getitem__, map(str, listeners))), self.slots[agent]] = True
            except KeyError as error:
                team = ", ".join(self.team.agents)
                raise EnvironmentFault(f"{source} names {error.args[0]}, which is not in the team ({team})") from None
        for env_index, slot in unlinked:
            hears[env_index, slot] = hears[env_index, :, slot] = False
        return hears

    def _states(self, observed_envs: Sequence[EnvObservation]) -> Tensor | None:
        if (space := self.team.state_space) is None:
            return None
        count = len(observed_envs)
        states = np.zeros((count, spaces.flatdim(space)), np.float32)
        listing = _Listing(np.arange(count), [None] * count, [observed.state for observed in observed_envs])
        if (given := listing.where([state is not None for state in listing.values])).values:
            states[given.env_indices] = _read(partial(flatten, space), given, observed_envs)
        return torch.from_numpy(states)

    def unpack(self, actions: Sequence[Tensor], agents: Sequence[Sequence[Any]]) -> list[dict[Any, Any]]:
        """For each environment, the actions of its listed `agents`, as members of their action spaces."""
        by_class = [
            layout.to_actions(columns.flatten(0, 1).numpy(force=True))
            for layout, columns in zip(self.layouts, actions, strict=True)
        ]
        if all(listed == self.team.agents for listed in agents):  # the usual case, which needs no look-ups
            columns = [
                members[i::count]
                for members, count in zip(by_class, self.team.counts, strict=True)
                for i in range(count)
            ]
            return list(map(dict, map(zip, agents, zip(*columns, strict=True))))
        chosen = []
        for env_index, listed in enumerate(agents):
            by_slot = list[Any]()
            for members, count in zip(by_class, self.team.counts, strict=True):
                by_slot += members[env_index * count : (env_index + 1) * count]
            chosen.append(dict(zip(listed, map(by_slot.__getitem__, map(self.slots.__getitem__, listed)), strict=True)))
        return chosen


def _read(
    read: Callable[[list[Any]], NDArray[Any]], listing: _Listing, observed_envs: Sequence[EnvObservation]
) -> NDArray[Any]:
    """Apply `read` to all values at once. If that fails, go through them one by one to name the wrong one."""
    with suppress(*MISFITS):
        return read(listing.values)
    names = [_STATE if agent is None else f"the observation of {agent}" for agent in listing.agents]
    steps = [observed_envs[env_index].step for env_index in listing.env_indices]
    return one_by_one(read, listing.values, [f"{name} at step {step}" for name, step in zip(names, steps, strict=True)])
