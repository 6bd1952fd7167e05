"""Who can play a side in the policy's place: chance, a script, or a trained actor."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor

from hetnet.playing.saved_actors import TrainedActor, read_actor
from hetnet.policies.actor import Actor, ActorParts
from hetnet.policies.heads import ActionHead
from hetnet.policies.transfer import fits
from hetnet.settings.config import Config
from hetnet.settings.scenario import RANDOM, is_script
from hetnet.system.errors import BadInputError
from hetnet_envs.interface import Observation
from hetnet_envs.spaces import ActionLayout
from hetnet_envs.support.errors import EnvironmentFault, suggest
from hetnet_envs.support.importing import import_object
from hetnet_envs.team import AgentClass, Team
from hetnet_envs.wrappers.regrouping import Regrouping

Script = Callable[[str, Any, dict[str, Any]], Any]  # from an agent's name, its observation and its info to its action


class Lineup(NamedTuple):
    """What it takes to find the opponents that the settings name."""

    parts: ActorParts  # the run's own classes, which another run may use too
    scripts: Mapping[str, Script | str]  # by side: those that the user has given, and not only a checkpoint
    trust_code: bool = False


def given_scripts(opponents: Mapping[str, Any]) -> dict[str, Script | str]:
    """The scripts among what a user has given as `opponents`. Workers cannot import one from the user's program."""
    scripts = {side: it for side, it in opponents.items() if callable(it) or is_script(str(it))}
    in_program = {side: import_object(it) for side, it in scripts.items() if str(it).startswith("__main__:")}
    return scripts | in_program


class Player(ABC):
    def __init__(self, whole: Team, side: Team) -> None:
        self.team, self.view = side, Regrouping(whole, side)

    def reset(self, num_envs: int) -> None:  # noqa: B027
        """All the copies start afresh."""

    @abstractmethod
    def act(self, observation: Observation) -> list[Tensor]:
        """For its own agents, as `TeamEnv.step` takes them."""


class RandomPlayer(Player):
    """Uniform among the allowed actions."""

    def __init__(self, whole: Team, side: Team, device: torch.device) -> None:
        super().__init__(whole, side)
        self.heads = [ActionHead(kind.action_space, 1, uniform=True).to(device) for kind in side.classes]

    def act(self, observation: Observation) -> list[Tensor]:
        masks = observation.action_masks or [None] * len(self.heads)
        by_class = zip(self.heads, observation.features, masks, strict=True)
        return [head.to_env(head.sample(head(seen[..., :1] * 0, mask), False)) for head, seen, mask in by_class]


class ScriptedPlayer(Player):
    def __init__(self, whole: Team, side: Team, name: str, script: Script) -> None:
        super().__init__(whole, side)
        try:
            inspect.signature(script).bind("agent", "observation", "info")
        except TypeError:
            raise BadInputError(f"the opponent {name} must be a function of (agent, observation, info)") from None
        self.name, self.script = name, script
        self.layouts = [ActionLayout(kind.action_space) for kind in side.classes]

    def act(self, observation: Observation) -> list[Tensor]:
        return [self._act_for_class(index, observation) for index in range(len(self.layouts))]

    def _act_for_class(self, index: int, observation: Observation) -> Tensor:
        kind, layout, members = self.team.classes[index], self.layouts[index], self.team.slices[index]
        features = observation.exact()[index].numpy(force=True).copy()
        told = {"new_life": observation.new_life[:, members]}
        if observation.action_masks and layout.choices:
            told["action_mask"] = observation.action_masks[index].to(torch.int8)
        if observation.positions is not None:
            told["position"] = observation.positions[:, members]
        arrays = {key: values.numpy(force=True).copy() for key, values in told.items()}
        present = torch.ones_like(told["new_life"]) if observation.active is None else observation.active[:, members]
        actions = torch.zeros(*present.shape, len(layout.choices) + len(layout.low)).numpy()
        for copy, place in present.nonzero().tolist():
            seen = spaces.unflatten(kind.observation_space, features[copy, place])
            action = self.script(kind.agents[place], seen, {key: it[copy, place] for key, it in arrays.items()})
            try:
                actions[copy, place] = layout.to_columns(action)
            except (ValueError, TypeError, LookupError) as error:
                fault = f"{self.name} gave {kind.agents[place]} the action {action!r}, but its space is {layout.space}"
                raise EnvironmentFault(fault) from error
        return torch.from_numpy(actions).to(present.device)


class ActorPlayer(Player):
    def __init__(self, whole: Team, actor: Actor) -> None:
        super().__init__(whole, actor.team)
        self.actor = actor

    def reset(self, num_envs: int) -> None:
        self.memory = self.actor.initial_memory(num_envs)

    def act(self, observation: Observation) -> list[Tensor]:
        actions, self.memory = self.actor.act(observation, self.memory)[:2]
        return actions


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
    return ActorPlayer(team, trained.actor_for(_as_trained(members, trained, name), device))


def _as_trained(side: Team, trained: TrainedActor, name: str) -> Team:
    """The side under the names of classes that the run has trained: its own, or else those of a like side."""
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
