"""Cars on fixed routes choose gas or brake to cross junctions without a crash (Sukhbaatar et al., 2016)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor

from hetnet_envs.interface import Observation
from hetnet_envs.support.errors import BadInputError, refuse_unknown
from hetnet_envs.support.records import one_hot
from hetnet_envs.tasks.drawing import Marker, Scene
from hetnet_envs.tasks.grid import FieldOfView, Grid
from hetnet_envs.tasks.task import Outcome, Task, choices, vector_space
from hetnet_envs.tasks.traffic_junction.options import TrafficJunctionOptions
from hetnet_envs.tasks.traffic_junction.roads import grid_side, routes_by_entry
from hetnet_envs.team import AgentClass, Team

GAS = 0
AGE_PENALTY = -0.01
CRASH_PENALTY = -10.0


class Traffic(NamedTuple):
    present: Tensor  # [envs, agents] bool
    route: Tensor  # [envs, agents]
    progress: Tensor  # [envs, agents] cells along the route
    age: Tensor  # [envs, agents]
    last_action: Tensor  # [envs, agents]
    crashed: Tensor  # [envs] bool: a cell has been shared in this episode


class TrafficJunction(Task[Traffic]):
    count_names = ("cars_delivered",)

    def __init__(self, options: TrafficJunctionOptions, num_envs: int, device: torch.device) -> None:
        super().__init__(options.max_steps, num_envs, device)
        self.options = options
        # A tensor, so that a compiled step sees the curriculum change it.
        self.add_rate = torch.tensor(options.add_rate_max, dtype=torch.float64, device=device)
        self.grid = Grid(grid_side(options.difficulty, options.dim), device)
        self.view = FieldOfView(self.grid, options.vision)
        entries = routes_by_entry(options.difficulty, options.dim)
        self.num_entries, self.routes_per_entry = len(entries), len(entries[0])
        routes = [route for entry in entries for route in entry]
        longest = max(map(len, routes))
        padded = [route + route[-1:] * (longest - len(route)) for route in routes]
        self.route_cells = self.grid.cell_at(torch.tensor(padded, device=device))  # [routes, longest]
        self.route_ends = torch.tensor([len(route) - 1 for route in routes], device=device)
        self.road, self.route_road = self.route_cells.unique(return_inverse=True)  # cells renumbered along the roads
        observed = vector_space(1 + len(routes) + len(self.road) + self.view.size)
        cars = AgentClass("car", [f"car_{slot}" for slot in range(options.nagents)], observed, spaces.Discrete(2))
        self.team = Team([cars], vector_space(len(self.road)))

    def set_options(self, options: Mapping[str, Any]) -> None:
        refuse_unknown(options, ["add_rate"], "curriculum option of traffic_junction")
        if not isinstance(rate := options["add_rate"], int | float) or not 0 <= rate <= 1:
            raise BadInputError(f"add_rate is {rate!r}, but must be a chance from 0 to 1")
        self.add_rate.fill_(rate)

    def start(self) -> Traffic:
        zeros = torch.zeros(self.num_envs, self.options.nagents, dtype=torch.long, device=self.device)
        return Traffic(zeros.bool(), zeros, zeros, zeros, zeros, zeros[:, 0].bool())

    def _occupancy(self, world: Traffic) -> tuple[Tensor, Tensor]:
        """Each slot's cell `[envs, agents]`, and the cars on each cell `[envs, cells]`."""
        cells = self.route_cells[world.route, world.progress]
        return cells, self.grid.count(cells, world.present)

    def _sharing(self, world: Traffic) -> Tensor:
        cells, cars = self._occupancy(world)
        return world.present & (cars.gather(1, cells) > 1)

    def advance(self, world: Traffic, by_class: Sequence[Tensor]) -> tuple[Traffic, Outcome]:
        actions = choices(by_class)
        moving = world.present & (actions == GAS)
        departed = moving & (world.progress == self.route_ends[world.route])
        staying = world.present & ~departed
        arriving, new_route = self._arrivals(~staying)
        world = world._replace(
            present=staying | arriving,
            route=torch.where(arriving, new_route, world.route),
            progress=(world.progress + moving) * staying,
            age=(world.age + 1) * staying,
            last_action=actions * staying,
        )
        sharing = self._sharing(world)
        world = world._replace(crashed=world.crashed | sharing.any(1))
        reward = AGE_PENALTY * world.age + CRASH_PENALTY * sharing
        return world, Outcome(
            reward * staying,
            success=~world.crashed,
            departed=departed,
            counts=departed.sum(1, keepdim=True),
            arrival_reward=reward * arriving,
        )

    def _arrivals(self, free: Tensor) -> tuple[Tensor, Tensor]:
        """Which free slots fill, and with which route: the k-th entry that adds a car takes the k-th free slot."""
        chance, pick = self.uniform(2, self.num_entries).unbind(1)
        added = (chance < self.add_rate).cumsum(1)
        entry = torch.searchsorted(added, free.cumsum(1))
        arriving = free & (entry < self.num_entries)
        entry = entry.clamp(max=self.num_entries - 1)
        return arriving, entry * self.routes_per_entry + (pick.gather(1, entry) * self.routes_per_entry).long()

    def observe(self, world: Traffic, first_step: Tensor) -> Observation:
        cells, cars = self._occupancy(world)
        parts = [
            world.last_action[..., None].float(),
            one_hot(world.route, len(self.route_cells)),
            one_hot(self.route_road[world.route, world.progress], len(self.road)),
            *self.view.read([cars], cells),
        ]
        features = torch.cat(parts, -1).mul_(world.present[..., None].float())
        new_life = world.present & (world.age == 0)
        return Observation((features,), new_life, world.present, positions=self.grid.positions[cells])

    def global_state(self, world: Traffic) -> Tensor:
        return self._occupancy(world)[1][:, self.road]

    def scene(self) -> Scene:
        places = self.grid.positions[self._occupancy(self.world)[0][0]].tolist()
        sharing, braking = self._sharing(self.world)[0], self.world.last_action[0]
        kinds = ["crash" if sharing[slot] else "braking" if braking[slot] else "car" for slot in range(len(places))]
        cars = [
            Marker(row, column, kinds[slot], str(slot), self.options.vision) if self.world.present[0, slot] else None
            for slot, (row, column) in enumerate(places)
        ]
        road = [Marker(row, column, "road") for row, column in self.grid.positions[self.road].tolist()]
        return Scene(self.grid.dim, cars, road, legend=("car", "braking", "crash"))
