"""`Task`: an environment as three functions on tensors. It adds time limits, restarts and exact resumes."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from hetnet_envs.interface import Observation, TeamEnv, Transition
from hetnet_envs.support.errors import BadInputError
from hetnet_envs.support.records import map_tensors, refill, tensors_of, where_rows
from hetnet_envs.tasks.drawing import Scene, paint

World = TypeVar("World")


class Outcome(NamedTuple):
    """What a task's rules say about one step. The fields mean what they mean in `Transition`."""

    reward: Tensor
    solved: Tensor | None = None  # [envs] bool: the episode ends here, ahead of the time limit
    success: Tensor | None = None
    departed: Tensor | None = None  # [envs, agents] bool: agents that terminate while the others go on
    counts: Tensor | None = None
    arrival_reward: Tensor | None = None
    infos: Mapping[str, Tensor | None] | None = None


def vector_space(size: int, low: float = 0.0) -> spaces.Box:
    return spaces.Box(low, np.inf, (size,), np.float32)


def choices(actions: Sequence[Tensor]) -> Tensor:
    """`[envs, agents]`, for a team in which each agent's action is one discrete choice."""
    return torch.cat(list(actions), 1).squeeze(-1)


class Task(TeamEnv, Generic[World]):
    """A subclass sets `team`, and gives its rules as functions of a `World`: a named tuple of `[envs, ...]` tensors.

    The world holds all that changes. Training records the rules once, and then runs them with no Python.
    """

    recordable = True  # if false, the rules may branch on a tensor's values, and run in Python at every step
    world: World

    def __init__(self, max_steps: int, num_envs: int, device: torch.device) -> None:
        self.max_steps = max_steps
        self.num_envs = num_envs
        self.device = device
        self.generator = torch.Generator(device)
        self.steps = torch.zeros(num_envs, dtype=torch.long, device=device)

    @abstractmethod
    def start(self) -> World:
        """Draw the start of an episode for every environment."""

    @abstractmethod
    def advance(self, world: World, actions: Sequence[Tensor]) -> tuple[World, Outcome]:
        """Apply one `[envs, agents, columns]` tensor of actions for each class. It may change its arguments."""

    @abstractmethod
    def observe(self, world: World, first_step: Tensor) -> Observation:
        """What the agents perceive; `first_step` is `[envs, agents]`."""

    def global_state(self, world: World) -> Tensor:
        """`[envs, features]` in the team's state space, if it has one."""
        raise BadInputError(f"the team of {type(self).__name__} has a state_space, so it must define global_state")

    def scene(self) -> Scene:
        """What `render` draws for the first environment of a built-in task."""
        raise BadInputError(f"{type(self).__name__} cannot draw itself; give it a render method")

    def start_at(self, positions: Any) -> World:
        raise BadInputError(f"{type(self).__name__} does not take starting positions")

    def uniform(self, *shape: int) -> Tensor:
        """`[envs, *shape]` random numbers from 0 to 1."""
        return torch.rand(self.num_envs, *shape, generator=self.generator, device=self.device)

    def reset(self, seed: int) -> Observation:
        self.generator.manual_seed(seed)
        return self.begin(self.start())

    def begin(self, world: World) -> Observation:
        self.world, self.steps = world, torch.zeros_like(self.steps)
        return self.observation()

    def observation(self) -> Observation:
        observation = self.observe(self.world, (self.steps == 0)[:, None].expand(-1, len(self.team.agents)))
        return observation._replace(state=self.global_state(self.world)) if self.wants_state else observation

    def play(self, actions: Sequence[Tensor]) -> tuple[Outcome, Tensor, Tensor]:
        """One step with no restart. Also returns which environments are solved, and which are out of time."""
        # Copies, since the rollout keeps the actions, and observations that may be views of the world.
        self.world, outcome = self.advance(*map_tensors(Tensor.clone, (self.world, list(actions))))
        self.steps = self.steps + 1
        solved = torch.zeros_like(self.steps, dtype=torch.bool) if outcome.solved is None else outcome.solved
        return outcome, solved, (self.steps >= self.max_steps) & ~solved

    def step(self, actions: Sequence[Tensor]) -> Transition:
        outcome, solved, out_of_time = self.play(actions)
        terminated = solved[:, None].expand(-1, len(self.team.agents))
        if outcome.departed is not None:
            terminated = terminated | outcome.departed
        # Asking whether any environment is out of time would make the step depend on the data.
        final, done = self.observation(), solved | out_of_time
        self._before_restart = self.world, self.steps
        return Transition(
            self.drop_episodes(done),
            outcome.reward,
            terminated,
            out_of_time[:, None] & ~terminated,
            done,
            final,
            outcome.success,
            outcome.counts,
            outcome.arrival_reward,
            outcome.infos,
        )

    def drop_episodes(self, which: Tensor) -> Observation:
        # Starts are drawn for all environments, so that one's ending does not shift another's random numbers.
        self.world, self.steps = where_rows(which, self.start(), self.world), self.steps * ~which
        return self.observation()

    def state_dict(self) -> dict[str, Any]:
        return {"world": tensors_of((self.world, self.steps)), "generator": self.generator.get_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.world, self.steps = refill((self.world, self.steps), state["world"])
        self.generator.set_state(state["generator"])

    @property
    def can_draw(self) -> bool:
        return type(self).scene is not Task.scene or type(self).render is not Task.render

    def render(self, links: Tensor | None = None) -> NDArray[np.uint8]:
        """`links` may be a sparse tensor."""
        pairs = [] if links is None else links.to_sparse().indices().T.tolist()
        return paint(self.scene(), int(self.steps[0]), pairs)

    def render_before_restart(self) -> NDArray[np.uint8]:
        """The first environment as the last step left it, even if that ended its episode."""
        ending = copy(self)
        ending.world, ending.steps = self._before_restart
        return ending.render()
