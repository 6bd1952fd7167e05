"""`predator_capture` with its default options, written as a user would on `hetnet_envs.Task`."""

from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from hetnet_envs import AgentClass, Observation, Outcome, Task, Team

SIDE, VISION, CAPTURE = 5, 2, 5
CELLS, WINDOW = SIDE**2, (2 * VISION + 1) ** 2
MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1), (0, 0), (0, 0)]


class World(NamedTuple):
    cells: Tensor  # [envs, 3]: two perception agents, then the action agent
    prey: Tensor  # [envs, 1]
    finished: Tensor  # [envs, 3]


class Capture(Task):
    def __init__(self, num_envs, device):
        super().__init__(max_steps=80, num_envs=num_envs, device=device)
        perception = AgentClass("perception", ["p0", "p1"], Box(0, np.inf, (CELLS + 4 * WINDOW,)), Discrete(5))
        self.team = Team([perception, AgentClass("action", ["a0"], Box(0, np.inf, (CELLS,)), Discrete(6))])
        places = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE)).to(device)
        row, column = (places[:, None] + places.new_tensor(MOVES)).clamp(0, SIDE - 1).unbind(-1)
        self.moves, self.one_hot = row * SIDE + column, torch.eye(CELLS, device=device)
        span = torch.arange(-VISION, VISION + 1, device=device)
        seen = places[:, None] + torch.cartesian_prod(span, span)
        self.off_grid = ((seen < 0) | (seen >= SIDE)).any(-1).float()
        # [own cell, another's cell, window]: where in its window an agent sees the other.
        self.view = (seen[:, None] == places[:, None]).all(-1).float()

    def start(self):
        cells = self.uniform(CELLS).topk(4).indices
        return World(cells[:, :3], cells[:, 3:], torch.zeros_like(cells[:, :3], dtype=torch.bool))

    def advance(self, world, actions):
        chosen, on_prey = torch.cat(actions, 1)[..., 0], world.cells == world.prey
        cells = torch.where(on_prey, world.cells, self.moves[world.cells, chosen])
        finished = world.finished | (on_prey & (chosen == CAPTURE))
        finished[:, :2] = cells[:, :2] == world.prey
        solved = finished.all(1)
        return World(cells, world.prey, finished), Outcome(torch.where(finished, 0.0, -0.05), solved, success=solved)

    def observe(self, world, first_step):
        own = world.cells[:, :2]
        first, second, actor, prey = (self.view[own, cell] for cell in (*world.cells.split(1, 1), world.prey))
        perceived = torch.cat([self.one_hot[own], first + second, actor, prey, self.off_grid[own]], -1)
        return Observation((perceived, self.one_hot[world.cells[:, 2:]]), first_step)
