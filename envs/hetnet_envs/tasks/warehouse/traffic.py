"""Which robots may move, when several want one cell or follow each other."""

import torch
from torch import Tensor


def may_move(cells: Tensor, wanted: Tensor) -> Tensor:
    """Whether each robot gets from its cell to the `wanted` one. All three are `[envs, robots]`.

    A robot that stays wants its own cell. Of those that want one cell, the robot with the longest queue behind it wins,
    and ties go to the first. It moves if the cell is empty or is being left, so a ring moves as one. Two robots cannot
    swap.
    """
    robots = cells.shape[1]
    follows = wanted[:, :, None] == cells[:, None]  # [envs, follower, leader]
    behind = follows.float()
    # A queue that leads back to its head grows with every pass. So a robot that stays, or is in a ring, wins.
    queue = torch.ones_like(behind[:, 0])
    for _ in range(robots - 1):
        queue = 1 + (behind * queue[:, :, None]).amax(1)
    claim = queue * robots - torch.arange(robots, device=cells.device)
    strongest = ((wanted[:, :, None] == wanted[:, None]) * claim[:, None]).amax(2)
    swaps = (follows & follows.transpose(1, 2)).any(2) & (wanted != cells)
    stuck = ((claim < strongest) | swaps).float()
    for _ in range(robots - 1):
        stuck = stuck.maximum((behind * stuck[:, None]).amax(2))
    return stuck == 0
