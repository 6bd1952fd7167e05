"""Scouts see targets and cannot help; medics help and cannot see. No observation depends on the size of the map."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn.functional import pad

from hetnet_envs.interface import Observation
from hetnet_envs.tasks.drawing import Marker, Scene
from hetnet_envs.tasks.grid import MOVES, count_on_cells
from hetnet_envs.tasks.swarm_rescue.options import SwarmOptions
from hetnet_envs.tasks.task import Outcome, Task, choices, vector_space
from hetnet_envs.team import AgentClass, Team

ACTIONS = 5
PERIOD = 100  # steps; `rescues` is a rate


class Swarm(NamedTuple):
    agents: Tensor  # [envs, agents, 2]: row and column
    targets: Tensor  # [envs, targets, 2]


class SwarmRescue(Task[Swarm]):
    count_names = ("rescues",)

    def __init__(self, options: SwarmOptions, num_envs: int, device: torch.device) -> None:
        super().__init__(options.max_steps, num_envs, device)
        self.options, self.moves = options, torch.tensor(MOVES[:ACTIONS], device=device)
        # Boards have a border as wide as the vision, so that a view has the same offsets from any cell.
        self.side, span = options.dim + 2 * options.vision, torch.arange(2 * options.vision + 1, device=device)
        self.window = (span[:, None] * self.side + span).flatten() - options.vision * (self.side + 1)
        self.off_grid = pad(
            torch.zeros(options.dim, options.dim, device=device), [options.vision] * 4, value=1
        ).flatten()
        kinds = ("scout", options.nscouts, 2 * len(self.window)), ("medic", options.nmedics, 4)
        classes = [
            AgentClass(name, [f"{name}_{i}" for i in range(count)], vector_space(size), spaces.Discrete(ACTIONS))
            for name, count, size in kinds
        ]
        self.team = Team(classes, vector_space(3 * options.dim**2))

    def start(self) -> Swarm:
        return Swarm(self._anywhere(len(self.team.agents)), self._anywhere(self.options.ntargets))

    def advance(self, world: Swarm, by_class: Sequence[Tensor]) -> tuple[Swarm, Outcome]:
        actions = choices(by_class)
        agents = (world.agents + self.moves[actions]).clamp(0, self.options.dim - 1)
        (scouts, medics), targets = self._cells(agents).split(self.team.counts, 1), self._cells(world.targets)
        crowd = self._count(medics)
        rescued = crowd.gather(1, targets) > 0
        rescues = self._count(targets, rescued)
        reward = torch.cat(
            [self._views(rescues, scouts).sum(-1), rescues.gather(1, medics) / crowd.gather(1, medics)], 1
        )
        moved = torch.where(rescued[..., None], self._anywhere(self.options.ntargets), world.targets)
        rate = rescued.float().sum(1, keepdim=True) * (PERIOD / self.max_steps / self.options.nmedics)
        return Swarm(agents, moved), Outcome(reward, counts=rate)

    def observe(self, world: Swarm, first_step: Tensor) -> Observation:
        scouts, medics = world.agents.split(self.team.counts, 1)
        cells, targets = self._cells(scouts), self._count(self._cells(world.targets))
        seen = [self._views(targets, cells).clamp(max=1), self._views(self.off_grid.expand_as(targets), cells)]
        (row, column), last = medics.unbind(-1), self.options.dim - 1
        edges = torch.stack([row == 0, column == last, row == last, column == 0], -1)
        return Observation((torch.cat(seen, -1), edges.float()), first_step, positions=world.agents.float())

    def global_state(self, world: Swarm) -> Tensor:
        inner = slice(self.options.vision, self.options.vision + self.options.dim)
        scouts, medics = world.agents.split(self.team.counts, 1)
        boards = [self._count(self._cells(places)) for places in (scouts, medics, world.targets)]
        return torch.unflatten(torch.stack(boards, 1), 2, (self.side, self.side))[..., inner, inner].flatten(1)

    def scene(self) -> Scene:
        scouts, medics = (places.tolist() for places in self.world.agents[0].split(self.team.counts))
        agents = [Marker(row, column, "scout", vision=self.options.vision) for row, column in scouts]
        agents += [Marker(row, column, "medic") for row, column in medics]
        targets = [Marker(row, column, "target") for row, column in self.world.targets[0].tolist()]
        return Scene(self.options.dim, agents, targets)

    def _anywhere(self, count: int) -> Tensor:
        return (self.uniform(count, 2) * self.options.dim).long().clamp(max=self.options.dim - 1)

    def _cells(self, places: Tensor) -> Tensor:
        return places[..., 0] * self.side + places[..., 1] + self.options.vision * (self.side + 1)

    def _count(self, cells: Tensor, weights: Tensor | None = None) -> Tensor:
        return count_on_cells(self.side**2, cells, weights)

    def _views(self, board: Tensor, cells: Tensor) -> Tensor:
        """`[envs, agents, window]`: the board around each of the `[envs, agents]` cells."""
        return board.gather(1, (cells[..., None] + self.window).flatten(1)).view(*cells.shape, -1)
