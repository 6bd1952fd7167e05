"""A Gymnasium environment whose Tuple spaces stand for a team, as a PettingZoo one."""

import logging
from collections.abc import Callable, Mapping, Sized
from contextlib import nullcontext, suppress
from functools import cache, partial
from typing import Any

import numpy as np
from gymnasium import spaces

from hetnet_envs.adapters.infos import COMMON
from hetnet_envs.adapters.mask_methods import mask_reader, with_masks
from hetnet_envs.adapters.other_interfaces import first_gymnasium_step, gymnasium_reset, naming_old_gym
from hetnet_envs.spaces import ActionLayout, Space
from hetnet_envs.support.errors import EnvironmentFault

ByAgent = dict[str, Any]
# Keys that the adapter acts on when it finds them in an agent's info.
RESERVED_KEYS = ("action_mask", "position", "active", "new_life", "heard_by")


def is_team(env: Any, options: Mapping[str, Any]) -> bool:
    """Whether the Tuple spaces stand for several agents. One agent may have them too, so a step's reward decides."""
    observed, acted = env.observation_space, env.action_space
    if not (isinstance(observed, spaces.Tuple) and isinstance(acted, spaces.Tuple) and len(observed) == len(acted)):
        return False
    trial = GymnasiumTeam(env)
    trial.reset(0, options)
    with naming_old_gym():
        reward = env.step(tuple(map(trial.idle_action, trial.agents)))[1]
    return bool(np.shape(reward) == (len(acted),))


@cache
def _warn_of_late_rewards() -> None:
    """The reward list needs a number for every agent, so a real reward cannot be told from a placeholder."""
    logging.getLogger("hetnet").warning(
        "warning: a Gymnasium team's rewards for agents that have ended are left out; if they are meant, end those "
        "agents only with the episode, or use a pettingzoo.ParallelEnv"
    )


class GymnasiumTeam:
    """Has as much of `ParallelEnv` as `PettingZooBatch` uses. An agent that ends early is absent from then on."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self._step: Callable[[Any], Any] = partial(first_gymnasium_step, env)
        self.render_mode, self.metadata = env.render_mode, env.metadata
        self.possible_agents = [f"agent_{index}" for index in range(len(env.action_space))]
        self.observation_spaces: dict[str, Space] = self._by_agent(env.observation_space)
        self.action_spaces: dict[str, Space] = self._by_agent(env.action_space)
        self._read_masks = mask_reader(env, range(len(self.possible_agents)), self._space_at)
        self.has_mask_method, self._masks = bool(self._read_masks), ByAgent()

    @property
    def unwrapped(self) -> "GymnasiumTeam":
        return self

    def _space_at(self, index: int) -> Space:
        return self.action_spaces[self.possible_agents[index]]

    def _by_agent(self, values: Any) -> ByAgent:
        if len(values) != len(self.possible_agents):
            raise EnvironmentFault(f"the environment gave {len(values)} values for {len(self.possible_agents)} agents")
        return dict(zip(self.possible_agents, values, strict=True))

    def _flags(self, flags: Any) -> ByAgent:
        """Each agent's flag, from one flag for the team or one for each agent."""
        if isinstance(flags, bool):
            return dict.fromkeys(self.possible_agents, flags)
        if np.size(flags) == 1:
            return dict.fromkeys(self.possible_agents, bool(np.all(flags)))
        return self._by_agent([bool(flag) for flag in flags])

    def _store_by_agent(self, observation: Any, info: Mapping[str, Any]) -> None:
        """Split the observation and the info among the agents.

        An info with a value for each agent is split, and the others go under `COMMON`. Of the reserved keys only masks
        and positions are split, since a Gymnasium environment may mean something else by a key such as `active`.
        """
        infos: ByAgent = {agent: {} for agent in self.possible_agents}
        common = {}
        for key, given in info.items():
            is_list = isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim == 1)
            if is_list and len(given) == len(infos) and key not in RESERVED_KEYS:
                for agent, value in self._by_agent(given).items():
                    infos[agent][key] = value
            else:
                common[key] = given
        for key in ("action_mask", "position"):
            given = info.get(key)
            for_each = key == "action_mask" or (isinstance(given, Sized) and len(given) == len(infos))
            if given is not None and for_each:
                for agent, value in self._by_agent(info[key]).items():
                    infos[agent][key] = value
        if self._read_masks:
            # A final observation needs its mask too, but the method may fail once the episode is over.
            with nullcontext() if self.agents else suppress(Exception):
                masks = self._read_masks(range(len(infos)))
                self._masks = {self.possible_agents[index]: mask for index, mask in masks.items()}
            infos = with_masks(infos, self._masks)
        self._observations, self._infos = self._by_agent(observation), infos | {COMMON: common}

    def observation_space(self, agent: str) -> Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space:
        return self.action_spaces[agent]

    def idle_action(self, agent: str) -> Any:
        """The environment needs an action from every agent, even one that has ended."""
        observed = self._observations[agent]
        holder = observed if isinstance(observed, dict) and "action_mask" in observed else self._infos[agent]
        return ActionLayout(self.action_space(agent)).first_allowed(holder.get("action_mask"))

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        self.agents = list(self.possible_agents)
        self._store_by_agent(*gymnasium_reset(self.env, seed, options))
        return self._observations, self._infos

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ...]:
        acted = self.agents
        joint = tuple(actions[agent] if agent in acted else self.idle_action(agent) for agent in self.possible_agents)
        observation, reward, terminated, truncated, info = self._step(joint)
        self._step = self.env.step
        terminations, truncations = self._flags(terminated), self._flags(truncated)
        self.agents = [agent for agent in acted if not (terminations[agent] or truncations[agent])]
        self._store_by_agent(observation, info)
        results = self._observations, self._by_agent(reward), terminations, truncations, self._infos
        if len(acted) == len(self.possible_agents):
            return results
        if any(np.any(results[1][agent]) for agent in self.possible_agents if agent not in acted):
            _warn_of_late_rewards()
        return tuple({key: result[key] for key in (*acted, COMMON) if key in result} for result in results)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
