"""A team as data: its classes, their agents and their spaces."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import accumulate
from typing import Any

from hetnet_envs.spaces import Space, require_supported, space_from_data, space_to_data
from hetnet_envs.support.errors import BadInputError


@dataclass(frozen=True)
class AgentClass:
    """Agents that share their spaces, and so their weights."""

    name: str
    agents: Sequence[str]
    observation_space: Space
    action_space: Space

    def __post_init__(self) -> None:
        object.__setattr__(self, "agents", tuple(self.agents))
        require_supported(self.observation_space, f"the observation space of {self.name}")
        require_supported(self.action_space, f"the action space of {self.name}")


@dataclass(frozen=True)
class Team:
    classes: Sequence[AgentClass]
    state_space: Space | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", tuple(kind for kind in self.classes if kind.agents))

    @cached_property
    def agents(self) -> list[str]:
        return [agent for kind in self.classes for agent in kind.agents]

    @cached_property
    def counts(self) -> list[int]:
        return [len(kind.agents) for kind in self.classes]

    @cached_property
    def slices(self) -> list[slice]:
        """Where each class lies on the agents axis."""
        return [slice(end - count, end) for count, end in zip(self.counts, accumulate(self.counts), strict=True)]

    def __str__(self) -> str:
        return ", ".join(f"{len(kind.agents)} x {kind.name}" for kind in self.classes)

    def to_data(self) -> dict[str, Any]:
        classes = [
            {
                "name": kind.name,
                "agents": list(kind.agents),
                "observation_space": space_to_data(kind.observation_space),
                "action_space": space_to_data(kind.action_space),
            }
            for kind in self.classes
        ]
        state_space = None if self.state_space is None else space_to_data(self.state_space)
        return {"classes": classes, "state_space": state_space}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Team":
        classes = [
            AgentClass(
                kind["name"],
                kind["agents"],
                space_from_data(kind["observation_space"]),
                space_from_data(kind["action_space"]),
            )
            for kind in data["classes"]
        ]
        return cls(classes, None if data["state_space"] is None else space_from_data(data["state_space"]))


def name_prefix(agent: str) -> str:
    """`adversary` for `adversary_0`."""
    return re.sub(r"[_\- ]?\d+$", "", agent) or "agent"


def find_classes(
    spaces: Mapping[str, tuple[Space, Space]], by_hand: Mapping[str, Sequence[str]] | None = None
) -> list[AgentClass]:
    """Group agents, given with their observation and action spaces, by name prefix and spaces.

    `by_hand` maps a class's name to agents' names or shell patterns. The agents it leaves out are grouped as usual.
    """
    chosen = _chosen_classes(list(spaces), by_hand or {})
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


def _chosen_classes(agents: list[str], by_hand: Mapping[str, Sequence[str]]) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for name, patterns in by_hand.items():
        for pattern in patterns:
            matches = [agent for agent in agents if agent == pattern or fnmatchcase(agent, pattern)]
            if not matches:
                raise BadInputError(f"classes names {pattern!r}, but the agents are {', '.join(agents)}")
            for agent in matches:
                if chosen.setdefault(agent, name) != name:
                    raise BadInputError(f"classes puts {agent} in both {chosen[agent]} and {name}")
    return chosen
