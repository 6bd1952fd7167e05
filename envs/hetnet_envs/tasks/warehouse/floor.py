"""The warehouse's floor plan as look-up tables. Cells are numbered row by row, and a pose is 4 * cell + heading."""

import torch

from hetnet_envs.tasks.warehouse.options import RACK_LENGTH, RACK_WIDTH

HEADINGS = ((-1, 0), (1, 0), (0, -1), (0, 1))  # up, down, left, right
# The heading after each action: wait, forward, turn left, turn right, lift or set down.
TURNS = ((0, 0, 2, 3, 0), (1, 1, 3, 2, 1), (2, 2, 1, 0, 2), (3, 3, 0, 1, 3))


class Floor:
    def __init__(self, racks: tuple[int, int], device: torch.device) -> None:
        self.rows, self.columns = rows, columns = racks[0] * (RACK_LENGTH + 1) + 2, racks[1] * (RACK_WIDTH + 1) + 1
        self.size = rows * columns
        self.goals = [self.size - columns // 2 - 1, self.size - columns // 2]

        places = torch.cartesian_prod(torch.arange(rows), torch.arange(columns))
        row, column = places.unbind(1)
        aisle = (row % (RACK_LENGTH + 1) == 0) | (column % (RACK_WIDTH + 1) == 0) | (row == rows - 1)
        above_goals = (row >= rows - RACK_LENGTH - 2) & ((2 * column - columns + 1).abs() == 1)
        highway = aisle | above_goals
        last, strides = torch.tensor([rows - 1, columns - 1]), torch.tensor([columns, 1])
        ahead = (places[:, None] + torch.tensor(HEADINGS)).clamp(min=0).minimum(last)
        around = places[:, None] + torch.cartesian_prod(*[torch.arange(-1, 2)] * 2)
        off_floor = ((around < 0) | (around > last)).any(-1)

        self.positions = places.float().to(device)
        self.highway = highway.to(device)
        self.homes = (~highway).nonzero()[:, 0].to(device)  # where shelves start, and may be set down
        self.ahead = (ahead * strides).sum(-1).flatten().to(device)  # by pose; its own cell at a wall
        self.around = (around * strides).sum(-1).masked_fill(off_floor, self.size).to(device)  # [cells, 9]
        self.turns = torch.tensor(TURNS, device=device).flatten()
