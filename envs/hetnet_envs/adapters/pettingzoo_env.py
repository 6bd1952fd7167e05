"""One PettingZoo parallel environment, with a record of when each agent's episode starts and ends."""

import math
from collections.abc import Container, Mapping, Set
from contextlib import suppress
from itertools import compress, filterfalse
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from hetnet_envs.adapters.infos import verdict
from hetnet_envs.adapters.mask_methods import mask_reader, with_masks
from hetnet_envs.adapters.other_interfaces import old_pettingzoo, pettingzoo_reset, rllib
from hetnet_envs.adapters.packing import EnvObservation, info_of
from hetnet_envs.spaces import Space, require_supported
from hetnet_envs.support.errors import BadInputError, EnvironmentFault

_NOBODY = frozenset[Any]()
_NOTHING = EnvObservation({}, {}, _NOBODY, 0)


class Result(NamedTuple):
    """One step of one environment."""

    rewards: Mapping[Any, Any]  # not yet checked
    terminated: Set[Any]
    truncated: Set[Any]
    done: bool
    success: bool | None
    final: EnvObservation  # with the last observations of the truncated agents, or with `wants_final` of all that ended
    infos: Mapping[Any, Any]
    living: Container[Any]  # those that acted, or have just joined
    observations: Mapping[Any, Any]  # as the environment gave them, with the last ones of those that have ended


class TrackedEnv:
    """One environment, and which of its agents are alive."""

    observed: EnvObservation

    def __init__(self, env: Any) -> None:
        self.env = env
        self.wants_state = self.wants_final = False
        self._read_masks = mask_reader(env, env.possible_agents, env.action_space)

    def reset(self, seed: int | None, options: Mapping[str, Any]) -> None:
        result = pettingzoo_reset(self.env, seed, options)
        observations, infos = result[0], result[1] or {}
        present, new_lives, _ = self._find_present({}, set(), observations, infos, 0)
        self.observed = EnvObservation(present, self._masked(infos, present), new_lives, 0, self._state())

    def follow(self, result: Any) -> Result:
        """Update `observed` from what the environment's `step` returned, and say whose episodes have ended."""
        acted, step = self.observed.observations, self.observed.step + 1
        if len(result) != 5:
            has_all = len(result) == 4 and "__all__" in result[2]
            raise (rllib if has_all else old_pettingzoo)(f"its step returns {len(result)} values")
        observations, rewards, terminations, truncations, infos = result
        if not (any(terminations.values()) or any(truncations.values())) and self._is_unchanged(observations, infos):
            present = {agent: observations[agent] for agent in acted}
            self.observed = EnvObservation(present, self._masked(infos, present), _NOBODY, step, self._state())
            final = self.observed if self.wants_final else _NOTHING
            return Result(rewards, _NOBODY, _NOBODY, False, None, final, infos, acted, observations)
        ended = {*compress(terminations, terminations.values()), *compress(truncations, truncations.values())}
        present, new_lives, playing = self._find_present(acted, ended, observations, infos, step)
        if playing and "__all__" in ended:
            raise rllib('"__all__" ends its episodes')
        over = (acted.keys() - present.keys()) | (acted.keys() & new_lives)
        # Truncation needs a final observation that is the agent's own, and not that of its slot's next occupant.
        truncated = {
            agent
            for agent in over
            if truncations.get(agent) and not terminations.get(agent) and agent in observations
            if info_of(infos, agent).get("active", True) and not info_of(infos, agent).get("new_life")
        }
        state = None
        if playing:
            state = self._state()
        elif truncated or self.wants_final:
            state = self._last_state()
        before = self.observed
        self.observed = EnvObservation(present, self._masked(infos, present), new_lives, step, state)
        if self.wants_final:  # an agent that is given no last observation of its own keeps the one before
            given = {agent: observations[agent] for agent in over - new_lives if agent in observations}
            final = self._final({**acted, **given}, over, before)
        else:
            final = self._final(observations, truncated, before) if truncated else _NOTHING
        success = None if playing else verdict(infos.values())
        living = {*acted, *present}
        return Result(rewards, over - truncated, truncated, not playing, success, final, infos, living, observations)

    def _is_unchanged(self, observations: Any, infos: Any) -> bool:
        """Whether the agents that acted all go on, and nobody joins. Most steps are so, and need little reading."""
        acted = self.observed.observations
        if not (acted and self.env.agents == list(acted) and acted.keys() <= observations.keys()):
            return False
        return not any(infos.values()) or not any(map(_changes_presence, map(infos.get, acted)))

    def _final(self, observations: Any, truncated: set[Any], before: EnvObservation) -> EnvObservation:
        """The observation to bootstrap from. Its value depends on masks, so if they fail now, use the last ones."""
        last, infos = {agent: observations[agent] for agent in truncated}, self.observed.infos
        if self._read_masks:
            masks = {agent: info_of(before.infos, agent).get("action_mask") for agent in truncated}
            with suppress(Exception):
                masks |= self._read_masks([agent for agent in before.observations if agent in truncated])
            infos = with_masks(infos, masks)
        return self.observed._replace(observations={**self.observed.observations, **last}, infos=infos)

    def _find_present(
        self, acted: Container[Any], ended: set[Any], observations: Any, infos: Any, step: int
    ) -> tuple[dict[Any, Any], set[Any], bool]:
        """The present agents' observations, the agents whose episode starts now, and whether any agent goes on."""
        listed = self.env.agents
        with_info = list(compress(listed, map(infos.get, listed)))  # usually none
        restarted = {agent for agent in with_info if infos[agent].get("new_life")}
        idle = {agent for agent in with_info if not infos[agent].get("active", True)}
        living = list(filterfalse((ended - restarted).__contains__, listed))  # even if their slots are empty for now
        acting = list(filterfalse(idle.__contains__, living))
        new_lives = {*filterfalse(acted.__contains__, acting), *restarted.intersection(acting)}
        if new_lives and (unknown := new_lives.difference(self.env.possible_agents)):
            raise EnvironmentFault(f"{min(unknown, key=str)} appears at step {step}, but is not in possible_agents")
        for agent in filterfalse(observations.__contains__, acting):
            raise EnvironmentFault(f"{agent} is in agents at step {step}, but has no observation")
        return dict(zip(acting, map(observations.__getitem__, acting), strict=True)), new_lives, bool(living)

    def _masked(self, infos: Mapping[Any, Any], present: Mapping[Any, Any]) -> Mapping[Any, Any]:
        return with_masks(infos, self._read_masks(list(present))) if self._read_masks and present else infos

    def _state(self) -> Any:
        return self.env.state() if self.wants_state else None

    def _last_state(self) -> Any:
        """The final state, or else the one before: many environments build it from `agents`, which is now empty."""
        with suppress(Exception):
            state = self._state()
            if np.shape(state) == np.shape(self.observed.state):
                return state
        return self.observed.state


def _changes_presence(info: Any) -> bool:
    return bool(info) and (info.get("new_life") or not info.get("active", True))


def checked_rewards(rewards: Mapping[Any, Any], step: int) -> dict[Any, float]:
    """Each reward as a finite float. It may be an array of one number."""
    numbers = {}
    for agent, reward in rewards.items():
        if not isinstance(number := reward, float):
            array = np.asarray(reward, dtype=float)
            number = array.item() if array.size == 1 else math.nan
        numbers[agent] = number
        if not math.isfinite(number):
            raise EnvironmentFault(f"the reward of {agent} at step {step} is {reward!r}, not one finite number")
    return numbers


def state_space_of(env: Any) -> Space | None:
    """The space of `env.state()`, or None.

    Call it after a reset. It reads a state, since many environments declare no space for it, or a wrong one.
    """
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
