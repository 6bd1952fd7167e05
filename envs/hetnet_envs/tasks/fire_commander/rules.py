"""Find and put out a spreading fire (Seraj et al., 2022)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hetnet_envs.tasks.drawing import Marker, Scene
from hetnet_envs.tasks.fire_commander.options import FireCommanderOptions
from hetnet_envs.tasks.grid_team import ACT, GridTeam
from hetnet_envs.tasks.task import Outcome, choices

MAX_FUEL = 7.0
WIND_DEVIATION = 2.0
PENALTY = -0.1
PRIZE = 10.0


class Wildfire(NamedTuple):
    cells: Tensor  # [envs, agents]
    burning: Tensor  # [envs, cells] bool
    doused: Tensor  # [envs, cells] bool
    fronts: Tensor  # [envs, fires, 2]
    alive: Tensor  # [envs, fires] bool
    fuel: Tensor  # [envs, cells]
    speeds: Tensor  # [envs, dim]
    directions: Tensor  # [envs, dim]


class Drops(NamedTuple):
    """What each action agent's water did: `[envs, action agents]` bool."""

    put_out: Tensor
    on_front: Tensor
    false: Tensor


def spread_rate(fuel: Tensor, wind_speed: Tensor) -> Tensor:
    """The simplified FARSITE model (Finney, 1998): C = (R - R / HB) / 2."""
    length_to_breadth = 0.936 * torch.exp(0.2566 * wind_speed) + 0.461 * torch.exp(-0.1548 * wind_speed) - 0.397
    root = (length_to_breadth.square() - 1).abs().sqrt()
    head_to_back = (length_to_breadth + root) / (length_to_breadth - root)
    return (fuel - fuel / head_to_back) / 2


class FireCommander(GridTeam[Wildfire]):
    def __init__(self, options: FireCommanderOptions, num_envs: int, device: torch.device) -> None:
        super().__init__(options, num_envs, device)
        self.options = options
        self.max_wind_speed = options.dim / 5 if options.max_wind_speed is None else options.max_wind_speed

    def place(self, agents: Tensor, targets: Tensor) -> Wildfire:
        burning = self.grid.count(targets) > 0
        gusts = torch.randn(2, self.num_envs, self.grid.dim, generator=self.generator, device=self.device)
        return Wildfire(
            cells=agents,
            burning=burning,
            doused=torch.zeros_like(burning),
            fronts=self.grid.positions[targets],
            alive=torch.ones_like(targets, dtype=torch.bool),
            fuel=self.uniform(self.grid.size) * MAX_FUEL,
            speeds=self.uniform(1) * self.max_wind_speed + WIND_DEVIATION * gusts[0],
            directions=self.uniform(1) * 2 * math.pi + WIND_DEVIATION * gusts[1],
        )

    def layout(self, world: Wildfire) -> tuple[Tensor, Tensor]:
        return world.cells, world.burning.float()

    def advance(self, world: Wildfire, by_class: Sequence[Tensor]) -> tuple[Wildfire, Outcome]:
        actions = choices(by_class)
        acted, drops = self._douse(world._replace(cells=self.grid.moves[world.cells, actions]), actions)
        spread = self._spread(acted)
        solved = ~spread.burning.any(1)
        return spread, Outcome(self._reward(drops, spread.burning, spread.burning & ~acted.burning), solved, solved)

    def _douse(self, world: Wildfire, actions: Tensor) -> tuple[Wildfire, Drops]:
        cells, dropping = world.cells[:, self.perceivers :], actions[:, self.perceivers :] == ACT
        # Agents act in order, so a second drop on one cell finds it already out.
        beaten = ((cells[:, :, None] == cells[:, None]) & dropping[:, None]).tril(-1).any(2)
        put_out = dropping & world.burning.gather(1, cells) & ~beaten
        front_cells = self.grid.cell_at(world.fronts.long())
        hits = put_out[:, :, None] & (cells[:, :, None] == front_cells[:, None]) & world.alive[:, None]
        wet = self.grid.count(cells, put_out) > 0
        world = world._replace(
            burning=world.burning & ~wet, doused=world.doused | wet, alive=world.alive & ~hits.any(1)
        )
        return world, Drops(put_out, hits.any(2), dropping & ~put_out)

    def _spread(self, world: Wildfire) -> Wildfire:
        if self.options.fire_spread_off:
            return world
        picks = (self.uniform(2, self.num_targets) * self.grid.dim).long()
        direction = world.directions.gather(1, picks[:, 0])
        fuel = world.fuel.gather(1, self.grid.cell_at(world.fronts.round().long()))
        stuck = world.doused.gather(1, self.grid.cell_at(world.fronts.long()))
        distance = spread_rate(fuel, world.speeds.gather(1, picks[:, 1])) * ~stuck
        fronts = world.fronts + distance[..., None] * torch.stack([direction.sin(), direction.cos()], -1)
        fronts = fronts.clamp(0, self.grid.dim - 1)
        lit = self.grid.count(self.grid.cell_at(fronts.long()), world.alive) > 0
        return world._replace(fronts=fronts, burning=world.burning | lit)

    def _reward(self, drops: Drops, burning: Tensor, newly_burning: Tensor) -> Tensor:
        kind = self.options.reward_type
        if kind == 1:
            shared = torch.where(drops.on_front.any(1), PRIZE, PENALTY * ~drops.put_out.any(1))
        elif kind == 4:
            shared = PENALTY * (1 + newly_burning.sum(1)) + PRIZE * drops.put_out.sum(1)
        else:
            shared = PENALTY * burning.sum(1)
        false_drop_penalty = PENALTY if kind >= 2 else 0.0
        individual = shared[:, None] + false_drop_penalty * drops.false
        if kind == 3:
            individual = torch.where(drops.put_out, PRIZE * drops.on_front, individual)
        return torch.cat([shared[:, None].expand(-1, self.perceivers), individual], 1)

    def scene(self) -> Scene:
        burning, doused = self.world.burning[0], self.world.doused[0]
        tiles = [
            Marker(row, column, kind)
            for kind, cells in (("doused", doused & ~burning), ("fire", burning))
            for row, column in self.grid.positions[cells].tolist()
        ]
        return Scene(self.grid.dim, self.agent_markers(), tiles)
