"""A Gymnasium environment as a PettingZoo one: a team of one, or a team by the Tuple convention."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
from gymnasium import spaces

from hetnet_envs.spaces import Space
from hetnet_envs.support.errors import EnvironmentFault

ByAgent = dict[str, Any]


def is_team(env: Any) -> bool:
    """One agent may have Tuple spaces too, so the reward of a trial step decides."""
    observed, acted = env.observation_space, env.action_space
    if not (isinstance(observed, spaces.Tuple) and isinstance(acted, spaces.Tuple) and len(observed) == len(acted)):
        return False
    _, info = env.reset(seed=0)
    masks = info.get("action_mask")
    action = acted.sample(None if masks is None else tuple(np.asarray(mask, np.int8) for mask in masks))
    return bool(np.shape(env.step(action)[1]) == (len(acted),))


class GymnasiumTeam:
    """Has as much of `ParallelEnv` as `PettingZooCopies` uses."""

    def __init__(self, env: Any, team: bool) -> None:
        self.env = env
        self.team = team
        self.render_mode = env.render_mode
        self.possible_agents = [f"agent_{index}" for index in range(len(env.action_space) if team else 1)]
        self.observation_spaces: dict[str, Space] = self._by_agent(env.observation_space)
        self.action_spaces: dict[str, Space] = self._by_agent(env.action_space)

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def _by_agent(self, values: Any) -> ByAgent:
        values = values if self.team else [values]
        if len(values) != len(self.possible_agents):
            raise EnvironmentFault(f"the environment gave {len(values)} values for {len(self.possible_agents)} agents")
        return dict(zip(self.possible_agents, values, strict=True))

    def _infos(self, info: Mapping[str, Any]) -> ByAgent:
        """Only the keys with a meaning here: a plain environment's `active`, say, is not about slots."""
        infos = {agent: {key: info[key] for key in ("success", "is_success") if key in info} for agent in self.agents}
        for key in ("action_mask", "position"):
            given = info.get(key)
            for_each = not self.team or key == "action_mask" or (isinstance(given, Sized) and len(given) == len(infos))
            if given is not None and for_each:
                for agent, value in self._by_agent(info[key]).items():
                    infos[agent][key] = value
        return infos

    def observation_space(self, agent: str) -> Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.agents = list(self.possible_agents)
        return self._by_agent(observation), self._infos(info)

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        joint = tuple(actions[agent] for agent in self.agents)
        observation, reward, terminated, truncated, info = self.env.step(joint if self.team else joint[0])
        infos = self._infos(info)
        terminated, truncated = bool(np.all(terminated)), bool(np.all(truncated))
        terminations, truncations = dict.fromkeys(self.agents, terminated), dict.fromkeys(self.agents, truncated)
        if terminated or truncated:
            self.agents = []
        return self._by_agent(observation), self._by_agent(reward), terminations, truncations, infos

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
