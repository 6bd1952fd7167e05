"""Robots carry requested shelves to a goal, and must set each down again (Papoudakis et al., 2021), as in rware 2."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from hetnet_envs.interface import Observation
from hetnet_envs.support.records import one_hot
from hetnet_envs.tasks.drawing import Marker, Scene
from hetnet_envs.tasks.grid import count_on_cells, look_up
from hetnet_envs.tasks.task import Outcome, Task, choices, vector_space
from hetnet_envs.tasks.warehouse.floor import HEADINGS, Floor
from hetnet_envs.tasks.warehouse.options import WarehouseOptions
from hetnet_envs.tasks.warehouse.traffic import may_move
from hetnet_envs.team import AgentClass, Team

ACTIONS, FORWARD, TOGGLE = 5, 1, 4
# What is seen of a cell. Where there is no robot, rware still shows the heading up.
ROBOT_SIGNS = ((0, 1, 0, 0, 0), (1, 1, 0, 0, 0), (1, 0, 1, 0, 0), (1, 0, 0, 1, 0), (1, 0, 0, 0, 1))
SHELF_SIGNS = ((0, 0), (1, 0), (1, 1))  # none, a shelf, a requested shelf
OWN_FEATURES = 8


class Stock(NamedTuple):
    cells: Tensor  # [envs, robots]
    headings: Tensor  # [envs, robots]
    carrying: Tensor  # [envs, robots] bool
    shelves: Tensor  # [envs, shelves] cells
    requested: Tensor  # [envs, shelves] bool


class Warehouse(Task[Stock]):
    def __init__(self, options: WarehouseOptions, num_envs: int, device: torch.device) -> None:
        super().__init__(options.max_steps, num_envs, device)
        self.options, self.floor = options, Floor(options.racks, device)
        signs = [robot + shelf for robot in ROBOT_SIGNS for shelf in SHELF_SIGNS]
        self.signs = torch.tensor(signs, dtype=torch.float32, device=device)
        observed = vector_space(OWN_FEATURES + 9 * len(signs[0]), -np.inf)
        robots = [f"agent_{index}" for index in range(options.nagents)]
        state = vector_space(OWN_FEATURES * options.nagents + self.floor.size)
        self.team = Team([AgentClass("agent", robots, observed, spaces.Discrete(ACTIONS))], state)

    def start(self) -> Stock:
        robots, homes = self.options.nagents, self.floor.homes
        cells = self.uniform(self.floor.size).topk(robots).indices
        headings = (self.uniform(robots) * len(HEADINGS)).long()
        draws = self.uniform(len(homes))
        requested = torch.zeros_like(draws).scatter_(1, draws.topk(self.options.requests).indices, 1) > 0
        carrying = torch.zeros_like(cells, dtype=torch.bool)
        return Stock(cells, headings, carrying, homes.expand_as(draws), requested)

    def advance(self, world: Stock, by_class: Sequence[Tensor]) -> tuple[Stock, Outcome]:
        actions = choices(by_class)
        floor, (cells, headings, carrying, shelves, _) = self.floor, world
        wanted = torch.where(actions == FORWARD, look_up(floor.ahead, cells * len(HEADINGS) + headings), cells)
        standing = self._board(shelves, torch.ones_like(shelves)) - self._board(cells, carrying)  # and not carried
        wanted = torch.where(carrying & (standing.gather(1, wanted) > 0), cells, wanted)
        moved = torch.where(may_move(cells, wanted), wanted, cells)

        shelves = shelves + self._board(cells, (moved - cells) * carrying).gather(1, shelves).long()
        may_toggle = torch.where(carrying, ~look_up(floor.highway, cells), standing.gather(1, cells) > 0)
        carrying = carrying != ((actions == TOGGLE) & may_toggle)
        headings = look_up(floor.turns, headings * ACTIONS + actions)

        requested, reward = world.requested, torch.zeros_like(cells, dtype=torch.float32)
        for goal in floor.goals:
            arrived = requested & (shelves == goal)
            delivered = arrived.any(1, keepdim=True)
            reward = reward + (delivered & (moved == goal))
            requested = (requested & ~arrived) | (delivered & self.next_request(requested))
        return Stock(moved, headings, carrying, shelves, requested), Outcome(reward)

    def next_request(self, requested: Tensor) -> Tensor:
        """A mask of one random shelf among those that are not requested."""
        draws = (1 + self.uniform(requested.shape[1])) * ~requested
        return one_hot(draws.topk(1).indices[:, 0], draws.shape[1]) > 0

    def observe(self, world: Stock, first_step: Tensor) -> Observation:
        codes = torch.cat([1 + world.requested.float(), len(SHELF_SIGNS) * (1 + world.headings.float())], 1)
        board = self._board(torch.cat([world.shelves, world.cells], 1), codes)
        seen = look_up(self.signs, board.gather(1, look_up(self.floor.around, world.cells).flatten(1)).long())
        features = torch.cat([self._own_features(world), seen.view(*world.cells.shape, -1)], -1)
        return Observation((features,), first_step, positions=look_up(self.floor.positions, world.cells))

    def global_state(self, world: Stock) -> Tensor:
        shelves = self._board(world.shelves, 1 + world.requested.float())[:, :-1]
        return torch.cat([self._own_features(world).flatten(1), shelves], 1)

    def scene(self) -> Scene:
        floor = self.floor
        cells, headings, carrying, shelves, requested = (field[0].tolist() for field in self.world)

        def marker(cell: int, kind: str, label: str = "") -> Marker:
            return Marker(cell // floor.columns, cell % floor.columns, kind, label)

        robots = [
            marker(cell, "loaded" if load else "robot", "^v<>"[heading])
            for cell, heading, load in zip(cells, headings, carrying, strict=True)
        ]
        tiles = [marker(goal, "goal") for goal in floor.goals]
        tiles += [marker(cell, "request" if due else "shelf") for cell, due in zip(shelves, requested, strict=True)]
        return Scene(floor.rows, robots, tiles, ["robot", "loaded", "shelf", "request"], columns=floor.columns)

    def _own_features(self, world: Stock) -> Tensor:
        """`[envs, robots, OWN_FEATURES]`: column, row, whether it carries, its heading, whether it is on a highway."""
        place, heading = look_up(self.floor.positions, world.cells), one_hot(world.headings, len(HEADINGS))
        on_highway = look_up(self.floor.highway, world.cells)
        return torch.cat([place.flip(-1), world.carrying[..., None], heading, on_highway[..., None]], -1)

    def _board(self, cells: Tensor, values: Tensor) -> Tensor:
        """The values' sum on each cell, and a last cell that stands for all that is off the floor."""
        return count_on_cells(self.floor.size + 1, cells, values)
