"""A built-in task as a single PettingZoo environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pettingzoo import ParallelEnv

from hetnet_envs.interface import Observation
from hetnet_envs.spaces import Space, space_from_data, space_to_data
from hetnet_envs.support.errors import BadInputError, refuse_unknown
from hetnet_envs.tasks.drawing import to_text
from hetnet_envs.tasks.task import Task

RENDER_MODES = ["rgb_array", "ansi"]
ByAgent = dict[str, Any]


class SingleEnv(ParallelEnv[str, Any, Any]):  # type: ignore[misc]  # PettingZoo ships no type information
    def __init__(self, name: str, task: Task[Any], render_mode: str | None) -> None:
        if render_mode is not None:
            refuse_unknown([render_mode], RENDER_MODES, "render_mode")
        self.metadata = {"name": name, "render_modes": RENDER_MODES, "render_fps": 2}
        self.render_mode = render_mode
        self.task = task
        self.possible_agents = list(task.team.agents)
        self.agents: list[str] = []
        self.state_space = task.team.state_space
        kinds = {agent: kind for kind in task.team.classes for agent in kind.agents}
        self.observation_spaces = {agent: kind.observation_space for agent, kind in kinds.items()}
        # A copy for each agent, so that seeding one agent's space leaves the others alone.
        self.action_spaces = {agent: space_from_data(space_to_data(kind.action_space)) for agent, kind in kinds.items()}
        task.generator.seed()

    def observation_space(self, agent: str) -> Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self.task.generator.manual_seed(int(seed))
        if options and "add_rate" in options:  # PettingZoo's own tests pass options that mean nothing
            self.task.set_options({"add_rate": options["add_rate"]})
        positions = (options or {}).get("positions")
        observation = self.task.begin(self.task.start() if positions is None else self.task.start_at(positions))
        self.agents = list(self.possible_agents)
        return self._unpack(observation)

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise BadInputError("no episode is running; call reset() first")
        chosen = [self._action(actions, agent) for agent in self.agents]
        outcome, solved, out_of_time = self.task.play(torch.tensor([chosen])[..., None].split(self.task.team.counts, 1))
        observations, infos = self._unpack(self.task.observation())
        reward = outcome.reward if outcome.arrival_reward is None else outcome.reward + outcome.arrival_reward
        rewards = dict(zip(self.agents, reward[0].tolist(), strict=True))
        terminated, truncated = (dict.fromkeys(self.agents, bool(flag)) for flag in (solved, out_of_time))
        if solved or out_of_time:
            self.agents = []
            if outcome.success is not None:
                for info in infos.values():
                    info["success"] = bool(outcome.success)
        return observations, rewards, terminated, truncated, infos

    def _action(self, actions: Mapping[str, Any], agent: str) -> int:
        if agent not in actions and not self._active[agent]:
            return 0
        action = np.asarray(actions.get(agent))
        if action.size != 1 or not self.action_spaces[agent].contains(action.item()):
            raise BadInputError(
                f"{agent}'s action is {actions.get(agent)!r}, but must be in {self.action_spaces[agent]}"
            )
        return int(action.item())

    def _unpack(self, observation: Observation) -> tuple[ByAgent, ByAgent]:
        assert observation.positions is not None
        features = [row.numpy().copy() for kind in observation.features for row in kind[0]]
        infos: ByAgent = {}
        for index, agent in enumerate(self.possible_agents):
            infos[agent] = {"position": tuple(_tidy(x) for x in observation.positions[0, index].tolist())}
            if observation.active is not None:
                infos[agent]["active"] = bool(observation.active[0, index])
                infos[agent]["new_life"] = bool(observation.new_life[0, index])
        self._active = {agent: info.get("active", True) for agent, info in infos.items()}
        return dict(zip(self.possible_agents, features, strict=True)), infos

    def state(self) -> NDArray[np.float32]:
        return self.task.global_state(self.task.world)[0].numpy()

    def render(self) -> NDArray[np.uint8] | str | None:
        if self.render_mode == "ansi":
            return to_text(self.task.scene())
        return self.task.render() if self.render_mode else None


def _tidy(coordinate: float) -> float:
    """Cells are given as integers, so that they can index a grid."""
    return int(coordinate) if coordinate.is_integer() else coordinate
