"""Agents load food no heavier than their levels together (Albrecht and Ramamoorthy, 2013), as in lbforaging 2."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from hetnet_envs.interface import Observation
from hetnet_envs.tasks.drawing import Marker, Scene
from hetnet_envs.tasks.foraging.options import ForagingOptions
from hetnet_envs.tasks.grid import Grid, look_up
from hetnet_envs.tasks.task import Outcome, Task, choices, vector_space
from hetnet_envs.team import AgentClass, Team

MOVES = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1), (0, 0))  # stay, up, down, left, right, load
LOAD = 5
HIGHEST_LEVEL = 2
MOST_LOADERS = 3  # no food needs more agents than this
UNSEEN = (-1.0, -1.0, 0.0)  # row, column and level


class Meadow(NamedTuple):
    agents: Tensor  # [envs, agents] cells
    levels: Tensor  # [envs, agents]
    foods: Tensor  # [envs, foods] cells
    weights: Tensor  # [envs, foods] the foods' levels; 0 once loaded
    total: Tensor  # [envs, 1] their sum at the start


class Foraging(Task[Meadow]):
    def __init__(self, options: ForagingOptions, num_envs: int, device: torch.device) -> None:
        super().__init__(options.max_steps, num_envs, device)
        self.options, self.grid = options, Grid(options.dim, device, MOVES)
        self.sight = options.dim if options.vision < 0 else options.vision
        places, count = self.grid.positions, options.nagents
        self.distances = torch.cdist(places, places, p=1)
        self.inner = ((places > 0) & (places < options.dim - 1)).all(1).float()
        self.apart = (self.distances > 2).float()  # so that an agent is never beside two foods
        self.unseen = torch.tensor(UNSEEN, device=device)
        self.self_first = torch.tensor([[i, *range(i), *range(i + 1, count)] for i in range(count)], device=device)
        self.agent_ranks = torch.arange(count, 0, -1, device=device).float()

        last, heaviest = options.dim - 1, HIGHEST_LEVEL * min(count, MOST_LOADERS)
        high = np.array([last, last, heaviest] * options.nfoods + [last, last, HIGHEST_LEVEL] * count, np.float32)
        observed = spaces.Box(np.resize(UNSEEN, len(high)).astype(np.float32), high)
        kind = AgentClass("agent", [f"agent_{i}" for i in range(count)], observed, spaces.Discrete(len(MOVES)))
        self.team = Team([kind], vector_space(len(high), -1))

    def start(self) -> Meadow:
        # In one random order of the cells, each agent and then each food takes the first that is left to it.
        count, order = self.options.nagents, self.uniform(self.grid.size).add_(1)
        agents = order.topk(count).indices
        levels = self._from_one_to(HIGHEST_LEVEL, count)
        heaviest = -(-levels).topk(min(count, MOST_LOADERS)).values.sum(1, keepdim=True)
        order.mul_(self.inner).scatter_(1, agents, 0)
        foods, placed = [], []
        for _ in range(self.options.nfoods):
            rank, cell = order.max(1, keepdim=True)
            foods.append(cell)
            placed.append(rank > 0)
            order.mul_(self.apart.index_select(0, cell[:, 0]))
        weights = heaviest if self.options.coop else self._from_one_to(heaviest, self.options.nfoods)
        weights = weights * torch.cat(placed, 1)
        return Meadow(agents, levels, torch.cat(foods, 1), weights, weights.sum(1, keepdim=True))

    def advance(self, world: Meadow, by_class: Sequence[Tensor]) -> tuple[Meadow, Outcome]:
        actions = choices(by_class)
        wanted = look_up(self.grid.moves.flatten(), world.agents * len(MOVES) + actions)
        wanted = torch.where(self.grid.count(world.foods, world.weights).gather(1, wanted) > 0, world.agents, wanted)
        agents = torch.where(self.grid.count(wanted).gather(1, wanted) > 1, world.agents, wanted)

        beside = look_up(self.distances.flatten(), agents[:, :, None] * self.grid.size + world.foods[:, None]) == 1
        lifting = beside * (world.levels * (actions == LOAD))[:, :, None]  # [envs, agents, foods]
        strength = lifting.sum(1)
        loaded = world.weights * (strength >= world.weights)
        reward = (lifting * (loaded / (strength.clamp(min=1) * world.total))[:, None]).sum(2)
        weights = world.weights - loaded
        solved = weights.sum(1) == 0
        return world._replace(agents=agents, weights=weights), Outcome(reward, solved, solved)

    def observe(self, world: Meadow, first_step: Tensor) -> Observation:
        agents, foods = self._entries(world.agents, world.levels), self._entries(world.foods, world.weights)
        positions = agents[..., :2]
        team = agents.index_select(1, self.self_first.flatten()).view(*world.agents.shape, -1, 3)
        if self.sight >= self.options.dim - 1:
            listed = self._foods_in_order(world, foods).flatten(1)[:, None].expand(*world.agents.shape, -1)
            return Observation((torch.cat([listed, team.flatten(2)], -1),), first_step, positions=positions)

        # Cells are counted from the view's top left corner, which stays on the grid.
        corner = torch.cat([(positions - self.sight).clamp(min=0), torch.zeros_like(agents[..., 2:])], -1)[:, :, None]
        in_view = (foods[:, None, :, :2] - positions[:, :, None]).abs().amax(-1) <= self.sight
        listed = self._listed(foods[:, None] - corner, in_view * self._food_ranks(world)[:, None])
        # lbforaging does not crop the view of agents at the top and left edges, but shifts it inward.
        team = team - corner
        in_view = (team[..., :2] - self.sight).abs().amax(-1) <= self.sight
        features = torch.cat([listed, self._listed(team, in_view * self.agent_ranks)], 2).flatten(2)
        return Observation((features,), first_step, positions=positions)

    def global_state(self, world: Meadow) -> Tensor:
        foods = self._foods_in_order(world, self._entries(world.foods, world.weights))
        return torch.cat([foods, self._entries(world.agents, world.levels)], 1).flatten(1)

    def scene(self) -> Scene:
        world = self.world
        agents = self._entries(world.agents, world.levels)[0].tolist()
        foods = self._entries(world.foods, world.weights)[0].tolist()
        return Scene(
            self.grid.dim,
            [Marker(row, column, "agent", f"{level:.0f}", self.options.vision) for row, column, level in agents],
            [Marker(row, column, "food", f"{level:.0f}") for row, column, level in foods if level],
            legend=["agent", "food"],
        )

    def _from_one_to(self, most: Tensor | int, count: int) -> Tensor:
        """`[envs, count]` random whole numbers from 1 to `most`, as floats."""
        return (self.uniform(count) * most).long().float() + 1

    def _entries(self, cells: Tensor, levels: Tensor) -> Tensor:
        """`[envs, things, 3]`: row, column and level."""
        return torch.cat([look_up(self.grid.positions, cells), levels[..., None]], -1)

    def _food_ranks(self, world: Meadow) -> Tensor:
        """Sort keys for `_listed`: higher for foods that come first row by row, and 0 for those that are gone."""
        return (self.grid.size - world.foods).float() * (world.weights > 0)

    def _foods_in_order(self, world: Meadow, entries: Tensor) -> Tensor:
        return self._listed(entries, self._food_ranks(world))

    def _listed(self, entries: Tensor, ranks: Tensor) -> Tensor:
        """`[..., things, 3]` entries by falling rank. Those of rank 0 become blanks at the end."""
        ranks, order = ranks.topk(ranks.shape[-1])
        return torch.where(ranks[..., None] > 0, entries.gather(-2, order[..., None].expand_as(entries)), self.unseen)
