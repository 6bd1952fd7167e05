"""A user's own rules, called for one agent at a time: controllers, opponents' scripts and action filters."""

import inspect
import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor

from hetnet.system.errors import BadInputError
from hetnet_envs.interface import Observation
from hetnet_envs.spaces import ActionLayout
from hetnet_envs.support.errors import EnvironmentFault
from hetnet_envs.team import Team

Script = Callable[..., Any]  # a function, or an object that is called like one, or its class


class ScriptFault(EnvironmentFault):
    """A script has raised an error, or has given something that is no action."""


class Sight(NamedTuple):
    """What one agent of one environment knows."""

    env: int
    agent: str
    observation: Any
    info: dict[str, Any]


def sights_of(team: Team, observation: Observation, wanted: Tensor) -> Iterator[Sight]:
    """For each agent where `[envs, agents]` is true, environment by environment."""
    features = [flat.numpy(force=True).copy() for flat in observation.exact()]
    masks = [mask.to(torch.int8).numpy(force=True) for mask in observation.action_masks or ()]
    extras = {"new_life": observation.new_life, "position": observation.positions, "turn": observation.turn}
    arrays = {key: values.numpy(force=True).copy() for key, values in extras.items() if values is not None}
    for env, slot in wanted.nonzero().tolist():
        agent = team.agents[slot]
        index, place = team.homes[agent]
        info = {key: values[env, slot] for key, values in arrays.items()}
        if masks and masks[index].shape[-1]:
            info["action_mask"] = masks[index][env, place]
        seen = spaces.unflatten(team.classes[index].observation_space, features[index][env, place])
        yield Sight(env, agent, seen, info)


def no_actions(team: Team, num_envs: int) -> list[Tensor]:
    """Zeros, in the form that `TeamEnv.step` takes."""
    layouts = [ActionLayout(kind.action_space) for kind in team.classes]
    return [
        torch.zeros(num_envs, count, len(layout.choices) + len(layout.low), dtype=None if layout.low else torch.long)
        for count, layout in zip(team.counts, layouts, strict=True)
    ]


class _Scripted:
    """Calls a script. If it is a class or an object, each user of it has an instance, renewed for each episode."""

    last_argument: str

    def __init__(self, team: Team, name: str, script: Script) -> None:
        """`name` is for messages, as in "the controller module:function"."""
        self.team, self.name, self.script = team, name, script
        self.layouts = [ActionLayout(kind.action_space) for kind in team.classes]
        try:
            inspect.signature(self._renewed(None)).bind("agent", "observation", self.last_argument)
        except TypeError:
            raise BadInputError(
                f"{name} must be a function of (agent, observation, {self.last_argument}), or a class that takes no "
                "arguments and has such a __call__"
            ) from None

    def reset(self, num_envs: int) -> None:
        """All environments start new episodes."""
        self._instances, self._steps = dict[Hashable, Script](), [0] * num_envs

    def after_step(self, done: Tensor) -> None:
        self._steps = [step + 1 for step in self._steps]
        self.restart(done)

    def restart(self, which: Tensor) -> None:
        """The environments where `[envs]` is true start new episodes."""
        for env in which.nonzero().flatten().tolist():
            self._steps[env] = 0

    def _instance(self, user: Hashable, renew: bool) -> Script:
        if renew or user not in self._instances:
            self._instances[user] = self._renewed(self._instances.get(user))
        return self._instances[user]

    def _renewed(self, earlier: Any) -> Any:
        inner = getattr(self.script, "func", self.script)  # it may be a `partial`
        if inspect.isroutine(inner):
            return self.script
        if hasattr(earlier, "reset"):
            self._blaming(earlier.reset, (), "in its reset")
            return earlier
        return self._blaming(
            self.script if isinstance(inner, type) else partial(deepcopy, self.script), (), "as it was made"
        )

    def _columns(self, function: Script, sight: Sight, last_argument: Any) -> list[float]:
        """The script's action for that agent, as in `ActionLayout`."""
        where, layout = f"at step {self._steps[sight.env]}", self.layouts[self.team.homes[sight.agent][0]]
        arguments = sight.agent, sight.observation, last_argument
        action = self._blaming(function, arguments, f"for {sight.agent} {where}")
        try:
            return layout.to_columns(action)
        except (ValueError, TypeError, LookupError):
            fault = f"{self.name} gave {sight.agent} the action {action!r} {where}, but its space is {layout.space}"
            raise ScriptFault(" ".join(fault.split())) from None

    def _blaming(self, function: Callable[..., Any], arguments: Sequence[Any], where: str) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[1:2]
            place = "".join(f" ({Path(frame.filename).name}, line {frame.lineno})" for frame in frames)
            fault = f"{self.name} failed {where}{place}: {type(error).__name__}: {error}"
            raise ScriptFault(" ".join(fault.split())) from error


class Controller(_Scripted):
    """`script(agent, observation, info)` gives each agent's action. An environment's agents share one instance."""

    last_argument = "info"

    def restart(self, which: Tensor) -> None:
        super().restart(which)
        for env in which.nonzero().flatten().tolist():
            self._instance(env, renew=True)

    def act(self, observation: Observation) -> list[Tensor]:
        actions = no_actions(self.team, len(observation.new_life))
        arrays = [by_class.numpy() for by_class in actions]
        for sight in sights_of(self.team, observation, observation.acting()):
            index, place = self.team.homes[sight.agent]
            arrays[index][sight.env, place] = self._columns(self._instance(sight.env, False), sight, sight.info)
        return [by_class.to(observation.new_life.device) for by_class in actions]


class ActionFilter(_Scripted):
    """`script(agent, observation, action)` gives the action that is really taken.

    Each agent has its own instance, as it will on its robot.
    """

    last_argument = "action"

    def apply(self, observation: Observation, proposed: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        """The actions to take, and for `[envs, agents]` 1 where one was changed, 0 where not, and NaN if absent."""
        arrays = [by_class.numpy(force=True).copy() for by_class in proposed]
        members = [
            layout.to_actions(rows.reshape(-1, rows.shape[2]))
            for layout, rows in zip(self.layouts, arrays, strict=True)
        ]
        changed = torch.full(observation.new_life.shape, torch.nan).numpy()
        for sight in sights_of(self.team, observation, observation.acting()):
            index, place = self.team.homes[sight.agent]
            action, row = members[index][sight.env * self.team.counts[index] + place], arrays[index][sight.env, place]
            row[:] = self.layouts[index].to_columns(action)  # as the environment would get it, whole numbers rounded
            function = self._instance((sight.env, sight.agent), sight.info["new_life"])
            before, row[:] = row.copy(), self._columns(function, sight, action)
            changed[sight.env, self.team.slices[index].start + place] = (row != before).any()
        device = observation.new_life.device
        return [torch.from_numpy(rows).to(device) for rows in arrays], torch.from_numpy(changed).to(device)
