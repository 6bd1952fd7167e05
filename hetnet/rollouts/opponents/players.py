"""Who can play a side in the policy's place: chance, a script, or a trained actor."""

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

import torch
from gymnasium import spaces
from torch import Tensor

from hetnet.networks.heads import ActionHead
from hetnet.networks.transfer import fits
from hetnet.rollouts.lineup import Lineup
from hetnet.rollouts.scripts import ActionFilter, Controller, Script
from hetnet.settings.config import Config
from hetnet.settings.scenario import RANDOM, is_script
from hetnet.storage.saved_actors import TrainedActor, read_actor
from hetnet.system.errors import BadInputError
from hetnet_envs.entities import Pointer
from hetnet_envs.interface import Observation
from hetnet_envs.support.errors import suggest
from hetnet_envs.team import AgentClass, Team
from hetnet_envs.wrappers.key_order import KeyOrder
from hetnet_envs.wrappers.regrouping import Regrouping


class Player(ABC):
    def __init__(self, whole: Team, side: Team) -> None:
        self.team, self.view = side, Regrouping(whole, side)

    def reset(self, num_envs: int) -> None:  # noqa: B027
        """Called when all environments start new episodes from scratch."""

    @abstractmethod
    def act(self, observation: Observation) -> list[Tensor]:
        """The actions of its own agents, in the form that `TeamEnv.step` takes."""


class RandomPlayer(Player):
    """Uniform among the allowed actions."""

    def __init__(self, whole: Team, side: Team, device: torch.device) -> None:
        super().__init__(whole, side)
        given = [kind.action_space for kind in side.classes]
        plain = [spaces.Discrete(space.n) if isinstance(space, Pointer) else space for space in given]
        self.heads = [ActionHead(space, 1, uniform=True).to(device) for space in plain]

    def act(self, observation: Observation) -> list[Tensor]:
        masks = observation.action_masks or [None] * len(self.heads)
        by_class = zip(self.heads, observation.features, masks, strict=True)
        return [head.to_env(head.sample(head(seen[..., :1] * 0, mask), False)) for head, seen, mask in by_class]


class ScriptedPlayer(Player):
    def __init__(self, whole: Team, side: Team, name: str, script: Script) -> None:
        super().__init__(whole, side)
        self.controller = Controller(side, f"the opponent {name}", script)

    def reset(self, num_envs: int) -> None:
        self.controller.reset(num_envs)

    def act(self, observation: Observation) -> list[Tensor]:
        return self.controller.act(observation)


class ActorPlayer(Player):
    def __init__(
        self, whole: Team, side: Team, trained: TrainedActor, device: torch.device, action_filter: ActionFilter | None
    ) -> None:
        super().__init__(whole, side)
        self.order, self.action_filter = KeyOrder(side, trained.team), action_filter
        self.actor = trained.actor_for(self.order.team, device)

    def reset(self, num_envs: int) -> None:
        self.memory = self.actor.initial_memory(num_envs)
        if self.action_filter:
            self.action_filter.reset(num_envs)

    def act(self, observation: Observation) -> list[Tensor]:
        actions, self.memory = self.actor.act(self.order.observation(observation), self.memory)[:2]
        actions = self.order.actions(actions)
        return self.action_filter.apply(observation, actions)[0] if self.action_filter else actions


class NotTrainedFor(BadInputError):
    """A run has no weights that could play a side."""


def make_player(name: str, team: Team, side: str, config: Config, device: torch.device, lineup: Lineup) -> Player:
    members = team.only(team.sides[side])
    if name == RANDOM:
        return RandomPlayer(team, members, device)
    if is_script(name):
        return ScriptedPlayer(team, members, name, lineup.script(name, "opponents", side))
    if not Path(name).exists():
        hint = suggest(Path(name).name, [RANDOM, "self_play"]) or "; give random, self_play, module:function or a run"
        raise BadInputError(f"the opponent for {side} is {name}, but there is no such run{hint}")
    trained = read_actor(name, config, lineup.parts, lineup.trust_code)
    members = _as_trained(members, trained, name)
    return ActorPlayer(
        team, members, trained, device, lineup.action_filter(trained.config.action_filter, members, name)
    )


def _as_trained(side: Team, trained: TrainedActor, name: str) -> Team:
    """The side, under class names that the run has trained: its own, or those of a side with the same spaces."""
    side = side.one_class_each() if trained.config.own_weights else side
    team = trained.team
    learned = team.only(team.own_agents)
    if {kind.name for kind in side.classes} <= {kind.name for kind in learned.classes}:
        return side
    for other in [team.only(members) for members in learned.sides.values()]:
        if len(other.classes) == len(side.classes) and all(map(fits, other.classes, side.classes)):
            return replace(side, classes=list(map(_renamed, side.classes, other.classes)))
    raise NotTrainedFor(f"{name} cannot play {side}: it has trained {learned}, whose spaces are not the same")


def _renamed(kind: AgentClass, like: AgentClass) -> AgentClass:
    return replace(kind, name=like.name, split_from=like.split_from)
