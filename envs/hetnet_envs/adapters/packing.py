"""From PettingZoo's dictionaries to the batched interface's tensors, and back."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, repeat
from operator import is_not, methodcaller
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from hetnet_envs.adapters.flattening import flatten
from hetnet_envs.interface import COORDINATES, Observation
from hetnet_envs.spaces import ActionLayout, is_wide
from hetnet_envs.support.errors import EnvironmentFault
from hetnet_envs.support.records import map_tensors
from hetnet_envs.team import Team

SMALL_TEAM = 64
_NO_INFO: Mapping[str, Any] = {}
_STATE = "state(), which --critic_state false leaves unread,"
_MISFITS = (ValueError, TypeError, KeyError, IndexError)


class EnvObservation(NamedTuple):
    """One copy at one moment. Agents are keyed as the environment keys them."""

    observations: Mapping[Any, Any]  # of the agents that are present
    infos: Mapping[Any, Any]
    new_lives: set[Any]
    step: int
    state: Any = None
    unlinked: Sequence[Any] = ()  # those among them that neither hear nor are heard


class _Listing(NamedTuple):
    """Values from all copies, in lists, so that the work on them is done by NumPy and built-in functions."""

    copies: NDArray[np.intp]
    agents: list[Any]  # None for a state
    values: list[Any]

    def where(self, flags: Any) -> "_Listing":
        chosen = np.asarray(flags, bool)
        if chosen.all():
            return self
        listed = chosen.tolist()
        return _Listing(self.copies[chosen], list(compress(self.agents, listed)), list(compress(self.values, listed)))

    def under(self, key: str) -> "_Listing":
        """Of values that are dictionaries, what they hold there, if anything."""
        found = list(map(methodcaller("get", key), self.values))
        return self._replace(values=found).where(list(map(is_not, found, repeat(None))))


class _Slots(dict[Any, int]):
    """Each agent's place in the team, by the environment's own key, which need not be text."""

    def __missing__(self, agent: Any) -> int:
        if type(agent) is str:
            raise KeyError(agent)
        return self.setdefault(agent, self[str(agent)])


def _coordinates(position: Any) -> list[float]:
    """NaN if it is not a point: the key may mean something else, such as a trader's position."""
    try:
        numbers = np.asarray(position, float).ravel().tolist()
    except (ValueError, TypeError):
        numbers = []
    return [*numbers, 0.0, 0.0][:COORDINATES] if 0 < len(numbers) <= COORDINATES else [math.nan] * COORDINATES


def _all_coordinates(positions: list[Any]) -> NDArray[Any]:
    with suppress(ValueError, TypeError):
        rows = np.asarray(positions, float).reshape(len(positions), -1)
        if 0 < rows.shape[1] <= COORDINATES:
            return np.pad(rows, ((0, 0), (0, COORDINATES - rows.shape[1])))
    return np.array(list(map(_coordinates, positions)))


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
        self.slots = _Slots({agent: slot for slot, agent in enumerate(team.agents)})
        self._keeps_hears: bool | None = True if len(team.agents) <= SMALL_TEAM else None

    def pack(self, observed_envs: Sequence[EnvObservation], wants_state: bool = False) -> Observation:
        """One observation for all copies. An agent with no position gets NaN there."""
        envs, agents = len(observed_envs), len(self.team.agents)
        seen, told, born = self._list(observed_envs)
        slots = self._slots_of(seen)
        active, new_life = np.zeros((2, envs, agents), bool)
        active[seen.copies, slots], new_life[seen.copies, slots] = True, born
        features = [np.zeros((envs, *shape), dtype) for shape, dtype in self._forms]
        masks = []
        for table, kind, layout, members in zip(
            features, self.team.classes, self.layouts, self.team.slices, strict=True
        ):
            in_class = (members.start <= slots) & (slots < members.stop)
            if (theirs := seen.where(in_class)).values:
                read = partial(flatten, kind.observation_space)
                table[theirs.copies, slots[in_class] - members.start] = _read(read, theirs, observed_envs)
            masks.append(np.ones((envs, len(kind.agents), sum(layout.choices)), bool))
            holders = told.where(in_class)
            if isinstance(kind.observation_space, spaces.Dict):
                pairs = zip(theirs.values, holders.values, strict=True)
                holders = holders._replace(values=[it if "action_mask" in it else info for it, info in pairs])
            if (given := holders.under("action_mask")).values:
                masks[-1][given.copies, self._slots_of(given) - members.start] = _read(
                    layout.flatten_masks, given, observed_envs
                )
        positions = np.full((envs, agents, COORDINATES), np.nan, np.float32)
        if (placed := told.under("position")).values:
            positions[placed.copies, self._slots_of(placed)] = _all_coordinates(placed.values)
        hears = self._hears(told.under("heard_by"), observed_envs)
        exact = list(map(torch.from_numpy, features))
        rounded = tuple(values.float() for values in exact)
        remainders = tuple(None if a is b else (a - b).float() for a, b in zip(exact, rounded, strict=True))
        packed = Observation(
            rounded,
            torch.from_numpy(new_life),
            torch.from_numpy(active),
            tuple(map(torch.from_numpy, masks)),
            torch.from_numpy(positions),
            self._states(observed_envs) if wants_state else None,
            remainders if any(rest is not None for rest in remainders) else None,
            None if hears is None else torch.from_numpy(hears),
        )
        return packed if self.device.type == "cpu" else map_tensors(lambda tensor: tensor.to(self.device), packed)

    def _list(self, observed_envs: Sequence[EnvObservation]) -> tuple[_Listing, _Listing, list[bool]]:
        """Of the agents that are present: their observations, their infos, and whether they start a life."""
        agents, values, infos, born = list[Any](), list[Any](), list[Any](), list[bool]()
        for observed in observed_envs:
            agents += observed.observations
            values += observed.observations.values()
            infos += map(observed.infos.get, observed.observations)
            born += map(observed.new_lives.__contains__, observed.observations)
        copies = np.repeat(np.arange(len(observed_envs)), [len(it.observations) for it in observed_envs])
        return _Listing(copies, agents, values), _Listing(copies, agents, [it or _NO_INFO for it in infos]), born

    def _slots_of(self, listing: _Listing) -> NDArray[np.intp]:
        return np.fromiter(map(self.slots.__getitem__, listing.agents), np.intp, len(listing.agents))

    def _hears(self, told: _Listing, observed_envs: Sequence[EnvObservation]) -> NDArray[np.bool_] | None:
        """A large team gets this table of all pairs only if its first observation asks for it."""
        if self._keeps_hears is None:
            self._keeps_hears = bool(told.values)
        unlinked = [(copy, self.slots[agent]) for copy, it in enumerate(observed_envs) for agent in it.unlinked]
        if not self._keeps_hears:
            if unlinked:
                raise EnvironmentFault(
                    f"agents are rewarded after they have terminated, which a team of over {SMALL_TEAM} can learn from "
                    "only if it gives heard_by from its first reset on; or pay each agent by its last step"
                )
            if told.values:
                raise EnvironmentFault(
                    f"a team of over {SMALL_TEAM} that gives heard_by must give it from its first reset on"
                )
            return None
        hears = np.ones((len(observed_envs), *[len(self.team.agents)] * 2), bool)
        for copy, agent, listeners in zip(*told, strict=True):
            source = f"heard_by of {agent} at step {observed_envs[copy].step}"
            if isinstance(listeners, str | Mapping) or not isinstance(listeners, Iterable):
                raise EnvironmentFault(f"{source} is {listeners!r}, but must be a list of agents")
            hears[copy, :, self.slots[agent]] = False
            try:
                hears[copy, list(map(self.slots.__getitem__, map(str, listeners))), self.slots[agent]] = True
            except KeyError as error:
                team = ", ".join(self.team.agents)
                raise EnvironmentFault(f"{source} names {error.args[0]}, which is not in the team ({team})") from None
        for copy, slot in unlinked:
            hears[copy, slot] = hears[copy, :, slot] = False
        return hears

    def _states(self, observed_envs: Sequence[EnvObservation]) -> Tensor | None:
        if (space := self.team.state_space) is None:
            return None
        count = len(observed_envs)
        states = np.zeros((count, spaces.flatdim(space)), np.float32)
        listing = _Listing(np.arange(count), [None] * count, [it.state for it in observed_envs])
        if (given := listing.where([it is not None for it in listing.values])).values:
            states[given.copies] = _read(partial(flatten, space), given, observed_envs)
        return torch.from_numpy(states)

    def unpack(self, actions: Sequence[Tensor], agents: Sequence[Sequence[Any]]) -> list[dict[Any, Any]]:
        """For each copy, the actions of its listed agents as members of their spaces."""
        by_class = [
            layout.to_actions(it.flatten(0, 1).numpy(force=True))
            for layout, it in zip(self.layouts, actions, strict=True)
        ]
        chosen = []
        for copy, listed in enumerate(agents):
            by_slot = list[Any]()
            for members, count in zip(by_class, self.team.counts, strict=True):
                by_slot += members[copy * count : (copy + 1) * count]
            chosen.append(dict(zip(listed, map(by_slot.__getitem__, map(self.slots.__getitem__, listed)), strict=True)))
        return chosen


def _read(
    read: Callable[[list[Any]], NDArray[Any]], listing: _Listing, observed_envs: Sequence[EnvObservation]
) -> NDArray[Any]:
    """All at once, and one by one only to find which is wrong."""
    with suppress(*_MISFITS):
        return read(listing.values)
    rows = []
    for copy, agent, value in zip(*listing, strict=True):
        try:
            rows.append(read([value]))
        except _MISFITS as error:
            source = _STATE if agent is None else f"the observation of {agent}"
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise EnvironmentFault(f"{source} at step {observed_envs[copy].step} is wrong: {reason}") from error
    return np.vstack(rows)
