"""A team as data: its classes, their agents and their spaces, and its sides."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import accumulate, count
from typing import Any, Literal

from hetnet_envs.spaces import ActionLayout, Space, require_supported, space_from_data, space_to_data
from hetnet_envs.support.errors import BadInputError


@dataclass(frozen=True)
class AgentClass:
    """Agents that share their spaces, and so their weights."""

    name: str
    agents: Sequence[str]
    observation_space: Space
    action_space: Space
    split_from: str | None = None  # the class that it was part of, before each agent got its own weights
    # Where its action masks come from: the infos, or "apart" from them, in which case the policy's caller adds them.
    masks: Literal["infos", "apart"] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "agents", tuple(self.agents))
        require_supported(self.observation_space, f"the observation space of {self.name}", may_hold_sets=True)
        require_supported(self.action_space, f"the action space of {self.name}")

    @property
    def origin(self) -> str:
        """The name of its class in the environment."""
        return self.split_from or self.name


@dataclass(frozen=True)
class Team:
    classes: Sequence[AgentClass]
    state_space: Space | None = None
    sides: Mapping[str, Sequence[str]] = field(default_factory=dict)  # each one's agents, or shell patterns for them
    opponents: Sequence[str] = ()  # the sides that are not played by the policy
    takes_turns: bool = False  # its observations have a `turn`

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", tuple(kind for kind in self.classes if kind.agents))
        object.__setattr__(self, "opponents", tuple(self.opponents))
        side_of = _assigned("sides", self.agents, self.sides)
        if self.sides and (left_out := [agent for agent in self.agents if agent not in side_of]):
            raise BadInputError(f"sides leaves out {', '.join(left_out)}, but every agent must be on a side")
        sides = {side: tuple(agent for agent in self.agents if side_of[agent] == side) for side in self.sides}
        object.__setattr__(self, "sides", sides)

    @cached_property
    def agents(self) -> list[str]:
        return [agent for kind in self.classes for agent in kind.agents]

    @cached_property
    def counts(self) -> list[int]:
        return [len(kind.agents) for kind in self.classes]

    @cached_property
    def slices(self) -> list[slice]:
        """Where each class lies on the agents axis."""
        return [slice(end - size, end) for size, end in zip(self.counts, accumulate(self.counts), strict=True)]

    @cached_property
    def homes(self) -> dict[str, tuple[int, int]]:
        """For each agent, the index of its class and its place in that class."""
        return {
            agent: (index, place) for index, kind in enumerate(self.classes) for place, agent in enumerate(kind.agents)
        }

    @cached_property
    def has_box_actions(self) -> bool:
        return any(ActionLayout(kind.action_space).low for kind in self.classes)

    @cached_property
    def side_numbers(self) -> list[int]:
        """For each agent, the index of its side in `sides`. With no sides, it is 0 for all."""
        numbers = {agent: number for number, members in enumerate(self.sides.values()) for agent in members}
        return [numbers.get(agent, 0) for agent in self.agents]

    @cached_property
    def own_agents(self) -> list[str]:
        """The agents that the policy plays."""
        others = {agent for side in self.opponents for agent in self.sides[side]}
        return [agent for agent in self.agents if agent not in others]

    def places(self, agents: Collection[str]) -> list[int]:
        """The agents' indices on the agents axis, in the team's order."""
        wanted = set(agents)
        return [place for place, agent in enumerate(self.agents) if agent in wanted]

    def indices(self, kind: AgentClass) -> list[int]:
        """The index of each of the class's agents, counted from 0 within its side."""
        counters = defaultdict[int, Iterator[int]](count)
        return [next(counters[self.side_numbers[place]]) for place in self.places(kind.agents)]

    def only(self, agents: Collection[str]) -> "Team":
        """The team with just these agents."""
        agents = set(agents)
        classes = [replace(kind, agents=[agent for agent in kind.agents if agent in agents]) for kind in self.classes]
        sides = {side: [agent for agent in members if agent in agents] for side, members in self.sides.items()}
        return replace(
            self, classes=classes, sides={side: members for side, members in sides.items() if members}, opponents=()
        )

    def one_class_each(self) -> "Team":
        """Each agent as a class of its own name."""
        pairs = [(agent, kind) for kind in self.classes for agent in kind.agents]
        classes = [replace(kind, name=agent, agents=[agent], split_from=kind.origin) for agent, kind in pairs]
        return replace(self, classes=classes)

    def __str__(self) -> str:
        return ", ".join(f"{len(kind.agents)} x {kind.name}" for kind in self.classes)

    def to_data(self) -> dict[str, Any]:
        classes = [
            {
                "name": kind.name,
                "agents": list(kind.agents),
                "observation_space": space_to_data(kind.observation_space),
                "action_space": space_to_data(kind.action_space),
                "split_from": kind.split_from,
                "masks": kind.masks,
            }
            for kind in self.classes
        ]
        state_space = None if self.state_space is None else space_to_data(self.state_space)
        sides = {side: list(members) for side, members in self.sides.items()}
        rules = {"sides": sides, "opponents": list(self.opponents), "takes_turns": self.takes_turns}
        return {"classes": classes, "state_space": state_space} | rules

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Team":
        classes = [
            AgentClass(
                kind["name"],
                kind["agents"],
                space_from_data(kind["observation_space"]),
                space_from_data(kind["action_space"]),
                kind.get("split_from"),
                kind.get("masks"),
            )
            for kind in data["classes"]
        ]
        state_space = None if data["state_space"] is None else space_from_data(data["state_space"])
        return cls(
            classes, state_space, data.get("sides", {}), data.get("opponents", ()), data.get("takes_turns", False)
        )


def name_prefix(agent: str) -> str:
    """`adversary` for `adversary_0`."""
    return re.sub(r"[_\- ]?\d+$", "", agent) or "agent"


def find_classes(
    spaces: Mapping[str, tuple[Space, Space]], by_hand: Mapping[str, Sequence[str]] | None = None
) -> list[AgentClass]:
    """Group agents, given with their observation and action spaces, by name prefix and spaces.

    `by_hand` maps a class's name to agents' names or shell patterns. The agents it leaves out are grouped as usual.
    """
    chosen = _assigned("classes", list(spaces), by_hand or {})
    members: dict[str, list[str]] = {}
    for agent, pair in spaces.items():
        name = prefix = chosen.get(agent, name_prefix(agent))
        variant = 1
        while name in members and spaces[members[name][0]] != pair:
            if agent in chosen:
                raise BadInputError(
                    f"classes puts {members[name][0]} and {agent} in {name}, but their spaces differ: "
                    f"{spaces[members[name][0]]} and {pair}"
                )
            variant += 1
            name = f"{prefix}_type{variant}"
        members.setdefault(name, []).append(agent)
    return [AgentClass(name, agents, *spaces[agents[0]]) for name, agents in members.items()]


def _assigned(setting: str, agents: list[str], by_hand: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """For each agent that a pattern in `by_hand` matches, the name that the pattern is listed under."""
    chosen: dict[str, str] = {}
    known = set(agents)
    for name, patterns in by_hand.items():
        for pattern in patterns:
            matches = [pattern] if pattern in known else [agent for agent in agents if fnmatchcase(agent, pattern)]
            if not matches:
                raise BadInputError(f"{setting} names {pattern!r}, but the agents are {', '.join(agents)}")
            for agent in matches:
                if chosen.setdefault(agent, name) != name:
                    raise BadInputError(f"{setting} puts {agent} in both {chosen[agent]} and {name}")
    return chosen
