"""Who can play a side in the policy's place: chance, a script, or a trained actor."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor

from hetnet.networks.actor import ActorParts
from hetnet.networks.heads import ActionHead
from hetnet.networks.transfer import fits
from hetnet.settings.config import Config
from hetnet.settings.scenario import RANDOM, is_script
from hetnet.storage.saved_actors import TrainedActor, read_actor
from hetnet.system.errors import BadInputError
from hetnet_envs.interface import Observation
from hetnet_envs.spaces import ActionLayout
from hetnet_envs.support.errors import EnvironmentFault, suggest
from hetnet_envs.support.importing import import_object
from hetnet_envs.team import AgentClass, Team
from hetnet_envs.wrappers.key_order import KeyOrder
from hetnet_envs.wrappers.regrouping import Regrouping

Script = Callable[[str, Any, dict[str, Any]], Any]  # from an agent's name, its observation and its info to its action
Sight = tuple[str, Any, dict[str, Any]]  # a script's arguments


class Lineup(NamedTuple):
    """What is needed to build the opponents that the settings name."""

    parts: ActorParts  # the run's own classes, which another run may use too
    scripts: Mapping[str, Script | str]  # by side: those that the user has given, so they may be imported
    trust_code: bool = False


def given_scripts(opponents: Mapping[str, Any]) -> dict[str, Script | str]:
    """The scripts among what a user has given as `opponents`. Workers cannot import one from the user's program."""
    scripts = {side: player for side, player in opponents.items() if callable(player) or is_script(str(player))}
    in_program = {side: import_object(name) for side, name in scripts.items() if str(name).startswith("__main__:")}
    return scripts | in_program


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
        self.heads = [ActionHead(kind.action_space, 1, uniform=True).to(device) for kind in side.classes]

    def act(self, observation: Observation) -> list[Tensor]:
        masks = observation.action_masks or [None] * len(self.heads)
        by_class = zip(self.heads, observation.features, masks, strict=True)
        return [head.to_env(head.sample(head(seen[..., :1] * 0, mask), False)) for head, seen, mask in by_class]


def act_one_by_one(
    team: Team, observation: Observation, choose: Callable[[int, list[Sight]], Sequence[Any]], name: str
) -> list[Tensor]:
    """Act through `choose`, which gets an environment's index and each present agent's `Sight`, and gives actions."""
    present = torch.ones_like(observation.new_life) if observation.active is None else observation.active
    features = [flat.numpy(force=True).copy() for flat in observation.exact()]
    masks = [mask.to(torch.int8).numpy(force=True) for mask in observation.action_masks or ()]
    extras = {"new_life": observation.new_life, "position": observation.positions}
    arrays = {key: values.numpy(force=True).copy() for key, values in extras.items() if values is not None}
    layouts = [ActionLayout(kind.action_space) for kind in team.classes]
    homes = [(index, place) for index, count in enumerate(team.counts) for place in range(count)]
    actions = [
        torch.zeros(len(present), count, len(layout.choices) + len(layout.low)).numpy()
        for count, layout in zip(team.counts, layouts, strict=True)
    ]
    for env, flags in enumerate(present.tolist()):
        slots, sights = [slot for slot, flag in enumerate(flags) if flag], []
        for slot in slots:
            index, place = homes[slot]
            info = {key: values[env, slot] for key, values in arrays.items()}
            if masks and layouts[index].choices:
                info["action_mask"] = masks[index][env, place]
            seen = spaces.unflatten(team.classes[index].observation_space, features[index][env, place])
            sights.append((team.agents[slot], seen, info))
        for slot, action in zip(slots, choose(env, sights), strict=True):
            index, place = homes[slot]
            try:
                actions[index][env, place] = layouts[index].to_columns(action)
            except (ValueError, TypeError, LookupError) as error:
                fault = f"{name} gave {team.agents[slot]} the action {action!r}"
                raise EnvironmentFault(f"{fault}, but its space is {layouts[index].space}") from error
    return [torch.from_numpy(by_class).to(present.device) for by_class in actions]


class ScriptedPlayer(Player):
    def __init__(self, whole: Team, side: Team, name: str, script: Script) -> None:
        super().__init__(whole, side)
        try:
            inspect.signature(script).bind("agent", "observation", "info")
        except TypeError:
            raise BadInputError(f"the opponent {name} must be a function of (agent, observation, info)") from None
        self.name, self.script = name, script

    def act(self, observation: Observation) -> list[Tensor]:
        return act_one_by_one(self.team, observation, lambda _, sights: [*starmap(self.script, sights)], self.name)


class ActorPlayer(Player):
    def __init__(self, whole: Team, side: Team, trained: TrainedActor, device: torch.device) -> None:
        super().__init__(whole, side)
        self.order = KeyOrder(side, trained.team)
        self.actor = trained.actor_for(self.order.team, device)

    def reset(self, num_envs: int) -> None:
        self.memory = self.actor.initial_memory(num_envs)

    def act(self, observation: Observation) -> list[Tensor]:
        actions, self.memory = self.actor.act(self.order.observation(observation), self.memory)[:2]
        return self.order.actions(actions)


class NotTrainedFor(BadInputError):
    """A run has no weights that could play a side."""


def make_player(name: str, team: Team, side: str, config: Config, device: torch.device, lineup: Lineup) -> Player:
    members = team.only(team.sides[side])
    if name == RANDOM:
        return RandomPlayer(team, members, device)
    if is_script(name):
        if side not in lineup.scripts and not lineup.trust_code:
            raise BadInputError(
                f"the run names {name} as an opponent, and importing that runs its code; name it again with "
                "--opponents (opponents= in Python), or pass --trust_code"
            )
        script = lineup.scripts.get(side, name)
        return ScriptedPlayer(team, members, name, import_object(script) if isinstance(script, str) else script)
    if not Path(name).exists():
        hint = suggest(Path(name).name, [RANDOM, "self_play"]) or "; give random, self_play, module:function or a run"
        raise BadInputError(f"the opponent for {side} is {name}, but there is no such run{hint}")
    trained = read_actor(name, config, lineup.parts, lineup.trust_code)
    return ActorPlayer(team, _as_trained(members, trained, name), trained, device)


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
