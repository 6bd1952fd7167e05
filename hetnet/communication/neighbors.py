"""Finding each agent's nearest senders, and reading values through such lists."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

# Each sender gets one more coordinate, which adds slot * TIE * scale^2 to its squared distance. So ties go to the
# lowest slot, and the tree needs no second look at them. It is too small to show in float32 positions.
TIE = 2.0**-48
MARGIN = 1 + 1e-7  # on the range, for the rounding of float32
# A GPU compares all pairs, which keeps the host from waiting, but costs the square of the team's size.
MOST_AGENTS_IN_PAIRS = 4096
PAIRS_AT_ONCE = 2**22  # bounds the memory that this takes


def nearest_senders(
    positions: Tensor, present: Tensor, sides: Tensor, reach: Tensor, count: int, hears: Tensor | None
) -> Tensor:
    """`[envs, agents, count]` slots, nearest first. An empty place holds the receiver's own.

    A sender is present, on the receiver's side, within its own `reach`, and allowed by `hears` if that is given.
    """
    search = _among_all_pairs if positions.is_cuda and present.shape[1] <= MOST_AGENTS_IN_PAIRS else _in_tree
    return search(positions, present, sides, reach, count, hears)


def _among_all_pairs(
    positions: Tensor, present: Tensor, sides: Tensor, reach: Tensor, count: int, hears: Tensor | None
) -> Tensor:
    points, slots = positions.double(), torch.arange(present.shape[1], device=present.device)
    squared_reach = (reach.double() * MARGIN).square()
    lists, at_once = [], max(1, PAIRS_AT_ONCE // present.numel())
    for first in range(0, len(slots), at_once):
        receivers = slice(first, first + at_once)
        own = slots[receivers, None]
        squared = (points[:, receivers, None] - points[:, None]).square().sum(-1)
        allowed = present[:, receivers, None] & present[:, None] & (sides[receivers, None] == sides) & (own != slots)
        allowed &= squared <= squared_reach
        if hears is not None:
            allowed &= hears[:, receivers]
        ranked = pad(squared.masked_fill(~allowed, torch.inf), (0, max(0, count - len(slots))), value=torch.inf)
        nearest, senders = ranked.sort(stable=True)  # so that ties go to the lowest slot
        lists.append(torch.where(nearest[..., :count] < torch.inf, senders[..., :count], own))
    return torch.cat(lists, 1)


def _in_tree(
    positions: Tensor, present: Tensor, sides: Tensor, reach: Tensor, count: int, hears: Tensor | None
) -> Tensor:
    from scipy.spatial import KDTree  # late, since most runs never need it

    envs, agents = present.shape
    lists = np.tile(np.arange(agents)[:, None], (envs, 1, count))
    env, slot = present.numpy(force=True).nonzero()
    if not len(slot):
        return torch.from_numpy(lists).to(positions.device)
    points, reaches = positions.numpy(force=True)[env, slot].astype(float), reach.numpy(force=True)[slot].astype(float)
    extent = float(np.linalg.norm(np.ptp(points, axis=0))) or 1.0
    # One tree serves all environments and sides, which lie far apart on another axis.
    apart = 4 * extent * (env * (int(sides.max()) + 1) + sides.numpy(force=True)[slot])
    table = None if hears is None or hears.all() else hears.numpy(force=True)
    sample = points[:: len(points) // 64 + 1]
    spread = 4 * np.median(np.abs(sample - np.median(sample, 0)).max(1))  # unlike the extent, no outlier moves it
    scale = min(spread or extent, reaches.max() or extent)
    found: list[tuple[NDArray[np.float64], NDArray[np.int64]]] = []
    for limit in np.unique(reaches):
        senders = np.flatnonzero(reaches == limit)
        tie = scale * np.sqrt(TIE * slot[senders])
        tree = KDTree(np.column_stack([points[senders], apart[senders], tie]), balanced_tree=False, compact_nodes=False)
        bound = np.hypot(min(limit, extent) * MARGIN, scale * np.sqrt(TIE * agents))
        asked = count + 1 if table is None else max(agents, count + 1)
        distance, index = tree.query(np.column_stack([points, apart, 0 * apart]), asked, distance_upper_bound=bound)
        found.append((distance, slot[senders[index.clip(max=len(senders) - 1)]]))
    distance, sender = (np.hstack(parts) for parts in zip(*found, strict=True))
    distance[sender == slot[:, None]] = np.inf
    if table is not None:
        distance[~table[env[:, None], slot[:, None], sender]] = np.inf
    order = distance.argsort(1)[:, :count]
    chosen = np.take_along_axis(sender, order, 1)
    lists[env, slot] = np.where(np.take_along_axis(distance, order, 1) < np.inf, chosen, slot[:, None])
    return torch.from_numpy(lists).to(positions.device)


def of_senders(by_agent: Tensor, senders: Tensor) -> Tensor:
    """From `[batch, agents, ...]` values and `[batch, ...]` slots, each slot's value."""
    rows = senders.flatten(1) + by_agent.shape[1] * torch.arange(len(senders), device=senders.device)[:, None]
    return by_agent.flatten(0, 1).index_select(0, rows.flatten()).view(*senders.shape, *by_agent.shape[2:])


def offsets_to(positions: Tensor, senders: Tensor) -> Tensor:
    """`[batch, receivers, places, coordinates]`: where each sender is, from its receiver."""
    return of_senders(positions, senders) - positions[:, :, None]


def filled(senders: Tensor) -> Tensor:
    """Which places of `[..., receivers, places]` lists hold a sender. An empty one holds the receiver's own slot."""
    return senders != torch.arange(senders.shape[-2], device=senders.device)[:, None]
