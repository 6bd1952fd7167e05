"""What `predator_capture` and `fire_commander` share: perception and action agents on a grid with targets."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from hetnet_envs.interface import Observation
from hetnet_envs.support.errors import BadInputError
from hetnet_envs.support.records import one_hot
from hetnet_envs.tasks.drawing import Marker
from hetnet_envs.tasks.grid import FieldOfView, Grid
from hetnet_envs.tasks.grid_options import GridTeamOptions
from hetnet_envs.tasks.task import Task, World, vector_space
from hetnet_envs.team import AgentClass, Team

ACT = 5  # the action agents' capture or douse
LAYERS = 4  # of a view: perception agents, action agents, targets, off the grid


class GridTeam(Task[World]):
    def __init__(self, options: GridTeamOptions, num_envs: int, device: torch.device) -> None:
        super().__init__(options.max_steps, num_envs, device)
        self.grid = Grid(options.dim, device)
        self.perceivers = options.nfriendly_P
        self.num_agents = options.nfriendly_P + options.nfriendly_A
        self.num_targets = options.targets
        self.radii: list[int] = []
        self.views: list[FieldOfView | None] = []
        classes = []
        for name, count, radius, actions in (
            ("perception", options.nfriendly_P, options.vision, ACT),
            ("action", options.nfriendly_A, options.A_vision, ACT + 1),
        ):
            if count:
                view = FieldOfView(self.grid, radius) if radius >= 0 else None
                self.radii.append(radius)
                self.views.append(view)
                observed = vector_space(self.grid.size + (LAYERS * view.size if view else 0))
                agents = [f"{name}_{index}" for index in range(count)]
                classes.append(AgentClass(name, agents, observed, spaces.Discrete(actions)))
        self.team = Team(classes, vector_space(3 * self.grid.size))

    @abstractmethod
    def place(self, agents: Tensor, targets: Tensor) -> World:
        """The world in which agents and targets start on these cells."""

    @abstractmethod
    def layout(self, world: World) -> tuple[Tensor, Tensor]:
        """The agents' cells `[envs, agents]`, and where targets are `[envs, cells]`."""

    def start(self) -> World:
        cells = self.uniform(self.grid.size).topk(self.num_agents + self.num_targets).indices
        return self.place(cells[:, : self.num_agents], cells[:, self.num_agents :])

    def start_at(self, positions: Any) -> World:
        needed = self.num_agents + self.num_targets
        given = np.asarray(positions, dtype=object)
        if given.shape != (needed, 2) or any(value not in range(self.grid.dim) for value in given.flat):
            raise BadInputError(
                f"positions is {positions!r}, but must be {needed} (row, column) pairs from 0 to {self.grid.dim - 1}: "
                "the agents in order, then the targets"
            )
        cells = self.grid.cell_at(torch.tensor(given.astype(int), device=self.device)).expand(self.num_envs, -1)
        return self.place(cells[:, : self.num_agents], cells[:, self.num_agents :])

    def _boards(self, world: World) -> list[Tensor]:
        cells, targets = self.layout(world)
        return [self.grid.count(cells[:, : self.perceivers]), self.grid.count(cells[:, self.perceivers :]), targets]

    def observe(self, world: World, first_step: Tensor) -> Observation:
        cells, _ = self.layout(world)
        boards = self._boards(world)
        features = []
        for places, view in zip(cells.split(self.team.counts, 1), self.views, strict=True):
            seen = [*view.read(boards, places), view.off_grid[places]] if view else []
            features.append(torch.cat([one_hot(places, self.grid.size), *seen], -1))
        return Observation(tuple(features), first_step, positions=self.grid.positions[cells])

    def global_state(self, world: World) -> Tensor:
        return torch.cat(self._boards(world), 1)

    def agent_markers(self) -> list[Marker]:
        places = self.grid.positions[self.layout(self.world)[0][0]].tolist()
        return [
            Marker(row, column, kind.name, f"{kind.name[0].upper()}{index}", radius)
            for kind, radius, members in zip(self.team.classes, self.radii, self.team.slices, strict=True)
            for index, (row, column) in enumerate(places[members])
        ]
