"""A Gymnasium environment as a PettingZoo one: a team of one, or a team by the Tuple convention."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
from gymnasium import spaces

from hetnet_envs.adapters.infos import COMMON
from hetnet_envs.adapters.mask_methods import mask_reader, with_masks
from hetnet_envs.adapters.pettingzoo_copy import reset_with
from hetnet_envs.spaces import ActionLayout, Space
from hetnet_envs.support.errors import EnvironmentFault

ByAgent = dict[str, Any]
STEERING = ("action_mask", "position", "active", "new_life", "heard_by")  # what these mean in an agent's info


def is_team(env: Any, options: Mapping[str, Any]) -> bool:
    """One agent may have Tuple spaces too, so the reward of a trial step decides."""
    observed, acted = env.observation_space, env.action_space
    if not (isinstance(observed, spaces.Tuple) and isinstance(acted, spaces.Tuple) and len(observed) == len(acted)):
        return False
    trial = GymnasiumTeam(env, team=True)
    reset_with(trial, 0, options)
    return bool(np.shape(env.step(tuple(map(trial.idle_action, trial.agents)))[1]) == (len(acted),))


class GymnasiumTeam:
    """Has as much of `ParallelEnv` as `PettingZooCopies` uses. An agent that ends early is absent from then on."""

    def __init__(self, env: Any, team: bool) -> None:
        self.env = env
        self.team = team
        self.render_mode, self.metadata = env.render_mode, env.metadata
        self.possible_agents = [f"agent_{index}" for index in range(len(env.action_space) if team else 1)]
        self.observation_spaces: dict[str, Space] = self._by_agent(env.observation_space)
        self.action_spaces: dict[str, Space] = self._by_agent(env.action_space)
        self._read_masks = mask_reader(env, range(len(self.possible_agents)), self._space_at)

    @property
    def unwrapped(self) -> "GymnasiumTeam":
        return self

    def _space_at(self, index: int) -> Space:
        return self.action_spaces[self.possible_agents[index]]

    def _by_agent(self, values: Any) -> ByAgent:
        values = values if self.team else [values]
        if len(values) != len(self.possible_agents):
            raise EnvironmentFault(f"the environment gave {len(values)} values for {len(self.possible_agents)} agents")
        return dict(zip(self.possible_agents, values, strict=True))

    def _flags(self, flags: Any) -> ByAgent:
        """One for the team, or one for each agent."""
        if np.size(flags) == 1 or not self.team:
            return dict.fromkeys(self.possible_agents, bool(np.all(flags)))
        return self._by_agent([bool(flag) for flag in flags])

    def _note(self, observation: Any, info: Mapping[str, Any]) -> None:
        """An agent gets what is given for each, but not a plain environment's `active`, which is not about slots."""
        infos: ByAgent = {agent: {} for agent in self.possible_agents}
        common = {}
        for key, given in info.items():
            is_list = isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim == 1)
            if self.team and is_list and len(given) == len(infos) and key not in STEERING:
                for agent, value in self._by_agent(given).items():
                    infos[agent][key] = value
            else:
                common[key] = given
        for key in ("action_mask", "position"):
            given = info.get(key)
            for_each = not self.team or key == "action_mask" or (isinstance(given, Sized) and len(given) == len(infos))
            if given is not None and for_each:
                for agent, value in self._by_agent(info[key]).items():
                    infos[agent][key] = value
        if self._read_masks and self.agents:
            masks = self._read_masks(range(len(infos)))
            infos = with_masks(infos, {self.possible_agents[index]: mask for index, mask in masks.items()})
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

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        self.agents = list(self.possible_agents)
        self._note(*self.env.reset(seed=seed, options=options))
        return self._observations, self._infos

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ...]:
        acted = self.agents
        joint = tuple(actions[agent] if agent in acted else self.idle_action(agent) for agent in self.possible_agents)
        observation, reward, terminated, truncated, info = self.env.step(joint if self.team else joint[0])
        if not self.team:  # one reward makes it one agent, which is done when each of its parts is, either way
            truncated = np.all(np.logical_or(terminated, truncated)) and not np.all(terminated)
        terminations, truncations = self._flags(terminated), self._flags(truncated)
        self.agents = [agent for agent in acted if not (terminations[agent] or truncations[agent])]
        self._note(observation, info)
        results = self._observations, self._by_agent(reward), terminations, truncations, self._infos
        if len(acted) == len(self.possible_agents):
            return results
        return tuple({key: result[key] for key in (*acted, COMMON) if key in result} for result in results)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
