"""Geometry of a square grid whose cells are numbered row by row, as look-up tables."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1), (0, 0), (0, 0))  # up, right, down, left, stay, act


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]`, by an operation that the compiler has a kernel for."""
    return table.index_select(0, index.flatten()).view(*index.shape, *table.shape[1:])


def count_on_cells(size: int, cells: Tensor, weights: Tensor | None = None) -> Tensor:
    """`[envs, size]`: how many of the `[envs, things]` stand on each cell, or the sum of their weights."""
    board = torch.zeros(len(cells), size, device=cells.device)
    return board.scatter_add_(1, cells, board.new_ones(cells.shape) if weights is None else weights.float())


class Grid:
    def __init__(self, dim: int, device: torch.device, moves: Sequence[tuple[int, int]] = MOVES) -> None:
        self.dim = dim
        self.size = dim * dim
        cells = torch.arange(self.size, device=device)
        self.coordinates = torch.stack([cells // dim, cells % dim], -1)
        self.positions = self.coordinates.float()
        moved = self.coordinates[:, None] + torch.tensor(moves, device=device)
        self.moves = self.cell_at(moved.clamp(0, dim - 1))  # [cells, actions]

    def cell_at(self, coordinates: Tensor) -> Tensor:
        return coordinates[..., 0] * self.dim + coordinates[..., 1]

    def count(self, cells: Tensor, weights: Tensor | None = None) -> Tensor:
        return count_on_cells(self.size, cells, weights)


class FieldOfView:
    """The square of cells within `radius` of an agent."""

    def __init__(self, grid: Grid, radius: int) -> None:
        span = torch.arange(-radius, radius + 1, device=grid.coordinates.device)
        seen = grid.coordinates[:, None] + torch.cartesian_prod(span, span)
        outside = ((seen < 0) | (seen >= grid.dim)).any(-1)
        self.size = len(span) ** 2
        self.off_grid = outside.float()  # [cells, window]
        self.cells = grid.cell_at(seen).masked_fill(outside, grid.size)  # off the grid reads an empty extra cell

    def read(self, boards: list[Tensor], cells: Tensor) -> list[Tensor]:
        """Each `[envs, cells]` board as seen from `[envs, agents]` cells: `[envs, agents, window]`."""
        index = look_up(self.cells, cells).flatten(1)
        return [pad(board, (0, 1)).gather(1, index).view(*cells.shape, -1) for board in boards]
