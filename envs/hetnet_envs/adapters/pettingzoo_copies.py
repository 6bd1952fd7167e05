"""Copies of a PettingZoo parallel environment, stepped one after another."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from hetnet_envs.adapters.mask_methods import mask_reader, with_masks
from hetnet_envs.adapters.packing import CopyObservation, Packer, info_of
from hetnet_envs.interface import Observation, TeamEnv, Transition
from hetnet_envs.spaces import Space, require_supported
from hetnet_envs.support.errors import BadInputError, EnvironmentFault
from hetnet_envs.support.pulse import pulse
from hetnet_envs.team import Team, find_classes

_NOTHING = CopyObservation({}, {}, set(), 0)


class Result(NamedTuple):
    """One step of one copy."""

    rewards: dict[Any, float]
    terminated: set[Any]
    truncated: set[Any]
    done: bool
    success: bool | None
    final: CopyObservation  # where lives were cut off, if any were


class Copy:
    """One environment, and which of its agents are alive."""

    observed: CopyObservation

    def __init__(self, env: Any) -> None:
        self.env = env
        self.wants_state = False
        self._read_masks = mask_reader(env, env.possible_agents, env.action_space)

    def reset(self, seed: int | None) -> None:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise EnvironmentFault("reset() must return (observations, infos)")
        observations, infos = result[0], result[1] or {}
        present, new_lives, _ = self._lives({}, set(), observations, infos, 0)
        self.observed = CopyObservation(present, self._masked(infos, present), new_lives, 0, self._state())

    def follow(self, result: Any) -> Result:
        """Take in what the environment's `step` returned."""
        acted, step = self.observed.observations, self.observed.step + 1
        if len(result) != 5:
            raise EnvironmentFault("step() must return (observations, rewards, terminations, truncations, infos)")
        observations, rewards, terminations, truncations, infos = result
        ended = {agent for flags in (terminations, truncations) for agent, flag in flags.items() if flag}
        present, new_lives, playing = self._lives(acted, ended, observations, infos, step)
        over = {agent for agent in acted if agent not in present or agent in new_lives}
        # A life is cut off, not ended, only if the last observation is still its own.
        truncated = {
            agent
            for agent in over
            if truncations.get(agent) and not terminations.get(agent) and agent in observations
            if info_of(infos, agent).get("active", True) and not info_of(infos, agent).get("new_life")
        }
        state = self._state() if playing else self._last_state() if truncated else None
        self.observed = CopyObservation(present, self._masked(infos, present), new_lives, step, state)
        final = _NOTHING
        if truncated:
            final = self.observed._replace(observations=present | {agent: observations[agent] for agent in truncated})
        success = None if playing else _success(infos)
        return Result(_checked(rewards, step), over - truncated, truncated, not playing, success, final)

    def _lives(
        self, acted: Container[Any], ended: set[Any], observations: Any, infos: Any, step: int
    ) -> tuple[dict[Any, Any], set[Any], bool]:
        """The observations of the agents that are present, those who start a life, and whether the episode goes on."""
        present, new_lives, playing = {}, set(), False
        for agent in self.env.agents:
            info = info_of(infos, agent)
            if agent in ended and not info.get("new_life"):
                continue
            playing = True  # even if its slot is empty for now
            if not info.get("active", True):
                continue
            if agent not in acted or info.get("new_life"):
                if agent not in self.env.possible_agents:
                    raise EnvironmentFault(f"{agent} appears at step {step}, but is not in possible_agents")
                new_lives.add(agent)
            if agent not in observations:
                raise EnvironmentFault(f"{agent} is in agents at step {step}, but has no observation")
            present[agent] = observations[agent]
        return present, new_lives, playing

    def _masked(self, infos: Mapping[Any, Any], present: Mapping[Any, Any]) -> Mapping[Any, Any]:
        return with_masks(infos, self._read_masks(list(present))) if self._read_masks and present else infos

    def _state(self) -> Any:
        return self.env.state() if self.wants_state else None

    def _last_state(self) -> Any:
        """Many environments build their state from `agents`, which is empty by now. The step before stands in."""
        with suppress(Exception):
            state = self._state()
            if np.shape(state) == np.shape(self.observed.state):
                return state
        return self.observed.state


def _checked(rewards: Mapping[Any, Any], step: int) -> dict[Any, float]:
    numbers = {}
    for agent, reward in rewards.items():
        if not isinstance(number := reward, float):
            array = np.asarray(reward, dtype=float)
            number = array.item() if array.size == 1 else math.nan
        numbers[agent] = number
        if not math.isfinite(number):
            raise EnvironmentFault(f"the reward of {agent} at step {step} is {reward!r}, not one finite number")
    return numbers


def _success(infos: Mapping[Any, Any]) -> bool | None:
    told = [info for info in infos.values() if isinstance(info, Mapping)]
    verdicts = [bool(info[key]) for info in told for key in ("success", "is_success") if key in info]
    return all(verdicts) if verdicts else None


def _state_space(env: Any) -> Space | None:
    """Found by asking for the state, since many environments declare no space for it, or one that is wrong."""
    env.reset(seed=0)
    try:
        state = env.state()
        if isinstance(state, np.ndarray | list):
            declared = getattr(env, "state_space", None)
            fits = isinstance(declared, spaces.Box) and declared.shape == np.shape(state)
            return declared if fits else spaces.Box(-np.inf, np.inf, np.shape(state), np.float32)
        space: Space = env.state_space
        require_supported(space, "the state space")
    except (NotImplementedError, AttributeError, TypeError, BadInputError):
        return None
    return space


class PettingZooCopies(TeamEnv):
    def __init__(
        self,
        first: Any,
        others: Iterable[Any],
        device: torch.device,
        classes: Mapping[str, Sequence[str]] | None,
        close_all: Callable[[], None],
    ) -> None:
        """`others` are made only once `first` has proved usable."""
        self._close_all = close_all
        if not getattr(first, "possible_agents", None):
            raise BadInputError(
                "the environment has no possible_agents; list there every agent that can ever appear, "
                "so that the team's classes are known at the start"
            )
        found = find_classes(
            {
                str(agent): (first.observation_space(agent), first.action_space(agent))
                for agent in first.possible_agents
            },
            classes,
        )
        self.team = Team(found, _state_space(first))
        self.packer = Packer(self.team, device)
        self.agents = sorted(first.possible_agents, key=lambda agent: self.packer.places[str(agent)][2])
        self.copies = [Copy(first), *map(Copy, others)]
        self.num_envs = len(self.copies)
        self.reports_success = False

    def reset(self, seed: int) -> Observation:
        for index, copy in enumerate(self.copies):
            copy.wants_state = self.wants_state
            copy.reset(seed + index)
            pulse()
        return self.packer.pack([copy.observed for copy in self.copies], self.wants_state)

    def step(self, actions: Sequence[Tensor]) -> Transition:
        chosen = self.packer.unpack(actions, [copy.env.agents for copy in self.copies])
        # All copies step before any is read: two tight loops are faster than one that does both.
        raw = [copy.env.step(actions_by_agent) for copy, actions_by_agent in zip(self.copies, chosen, strict=True)]
        results = [copy.follow(result) for copy, result in zip(self.copies, raw, strict=True)]
        final = None
        if any(result.truncated for result in results):  # packed before any restart: an environment may reuse arrays
            final = self.packer.pack([result.final for result in results], self.wants_state)
        reward = np.array([[result.rewards.get(agent, 0.0) for agent in self.agents] for result in results], np.float32)
        terminated, truncated = np.zeros((2, *reward.shape), bool)
        for row, (copy, result) in enumerate(zip(self.copies, results, strict=True)):
            if result.terminated or result.truncated:
                terminated[row] = [agent in result.terminated for agent in self.agents]
                truncated[row] = [agent in result.truncated for agent in self.agents]
            self.reports_success |= result.success is not None
            if result.done:
                copy.reset(None)

        def tensor(values: Any) -> Tensor:
            return torch.as_tensor(values, device=self.packer.device)

        return Transition(
            self.packer.pack([copy.observed for copy in self.copies], self.wants_state),
            tensor(reward),
            tensor(terminated),
            tensor(truncated),
            tensor([result.done for result in results]),
            final,
            tensor([bool(result.success) for result in results]) if self.reports_success else None,
        )

    def render(self, links: Tensor | None = None) -> NDArray[np.uint8]:
        env = self.copies[0].env
        if getattr(env.unwrapped, "render_mode", None) != "rgb_array":
            raise BadInputError("this environment draws itself only with --env_args render_mode=rgb_array")
        return np.array(env.render(), np.uint8)

    def close(self) -> None:
        self._close_all()
