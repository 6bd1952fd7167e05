"""Networks over a set of varying size, which cannot tell the items' order (after Zaheer et al., 2017).

    h_i = ReLU(A item_i + C context),    e_i = ReLU(B h_i)
    encoded = [max over i of e_i,  sum over i of softmax_i(w_k . h_i) e_i for each head k,  log(1 + items)]

The context is the rest of the observation, such as the agent's own position. Attention can single out one item, such
as the nearest, which a mean cannot. In a graph, each node's h_i first takes in those of its neighbours.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from hetnet.layers.by_class import Layers
from hetnet.layers.normalizer import Measured, Normalizer, box_columns
from hetnet.ops import Activation, Linear, add_context, pool
from hetnet.settings.groups import ModelSettings
from hetnet_envs.entities import Entities
from hetnet_envs.sets import BoundedGraph, BoundedSequence
from hetnet_envs.spaces import Space

HEADS, HEAD_SIZE = 4, 8
SHARPNESS = 4.0  # lets the weights come close to one item within a short run
HOPS = 2  # how far along a graph's edges a node sees


class Rows(NamedTuple):
    """A set's part of a flat observation."""

    limit: int
    item: Space
    is_flagged: bool  # each row starts with a 1 if it is there; otherwise it is there unless it is all zeros
    edges: "Rows | None" = None  # a graph's, which follow its nodes

    @property
    def size(self) -> int:
        return self.limit * (self.is_flagged + spaces.flatdim(self.item)) + (self.edges.size if self.edges else 0)

    def read(self, flat: Tensor) -> tuple[Tensor, Tensor]:
        """`[..., limit, 1]`, which is 1 where there is an item, and `[..., limit, numbers]`."""
        own = flat[..., : self.size - self.edges.size] if self.edges else flat
        rows = torch.unflatten(own, -1, (self.limit, -1))
        if self.is_flagged:
            return rows[..., :1].float(), rows[..., 1:]
        return (rows.abs().sum(-1, keepdim=True) > 0).float(), rows


def pieces(leaf: Space) -> dict[str | None, Space | Rows]:
    """A space of an observation as sets and plain numbers, by the names that a layout gives them."""
    if isinstance(leaf, Entities):
        boxes = {name: (sizes[:-1], spaces.Box(-np.inf, np.inf, sizes[-1:])) for name, sizes in leaf.layout.items()}
        return {
            name: Rows(count[0], box, False) if count else box for name, (count, box) in boxes.items() if count != (0,)
        }
    if isinstance(leaf, BoundedGraph):
        nodes, edges = (Rows(part.limit, part.feature_space, True) for part in (leaf.nodes, leaf.edges))
        return {None: nodes._replace(edges=edges)}
    return {None: Rows(leaf.limit, leaf.feature_space, True) if isinstance(leaf, BoundedSequence) else leaf}


def size_of(piece: Space | Rows) -> int:
    return piece.size if isinstance(piece, Rows) else spaces.flatdim(piece)


class Hop(nn.Module):
    """h_i + ReLU(U [h_i, what comes along its edges, what comes against them]), each a sum of ReLU(M [h_j, edge])."""

    def __init__(self, width: int, edge_size: int) -> None:
        super().__init__()
        self.ahead, self.back = (Linear(width + edge_size, width) for _ in range(2))
        self.update = Linear(3 * width, width)

    def forward(self, hidden: Tensor, sources: Tensor, targets: Tensor, edges: Tensor) -> Tensor:
        """`sources` and `targets` are `[..., edges, nodes]`, one-hot, and all 0 for an edge that is not there."""
        ways = (self.ahead, sources, targets), (self.back, targets, sources)
        heard = [to.mT @ layer(torch.cat([start @ hidden, edges], -1), Activation.relu) for layer, start, to in ways]
        updated: Tensor = hidden + self.update(torch.cat([hidden, *heard], -1), Activation.relu)
        return updated


class ItemEncoder(nn.Module):
    """Gives each item's h_i."""

    def __init__(self, rows: Rows, context_size: int, width: int, settings: ModelSettings) -> None:
        super().__init__()
        self.rows, scaled = rows, box_columns(rows.item)
        self.normalizer = Normalizer(scaled) if settings.normalize_observations and any(scaled) else None
        self.item = Linear(spaces.flatdim(rows.item), width)
        self.context = Linear(context_size, width, bias=False) if context_size else None
        if rows.edges:
            scaled = box_columns(rows.edges.item)[2:]  # the first two are its ends
            self.edge_normalizer = Normalizer(scaled) if settings.normalize_observations and any(scaled) else None
            self.hops = Layers([Hop(width, len(scaled)) for _ in range(HOPS)])

    def encode(self, flat: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """Which items are there, `[..., limit, 1]`, and `[..., limit, width]`."""
        present, items = self.rows.read(flat)
        hidden = self.item(items.float() if self.normalizer is None else self.normalizer(items))
        hidden = hidden.relu() if self.context is None else add_context(hidden, self.context(context))
        if self.rows.edges:
            linked, edges = self.rows.edges.read(flat[..., -self.rows.edges.size :])
            nodes = torch.arange(self.rows.limit, device=flat.device)
            sources, targets = ((edges[..., end, None] == nodes) * linked for end in (0, 1))
            edges = edges[..., 2:].float() if self.edge_normalizer is None else self.edge_normalizer(edges[..., 2:])
            for hop in self.hops:
                hidden = hop(hidden, sources, targets, edges)
        return present, hidden

    def measure(self, flat: Tensor, observing: Tensor | None) -> Iterator[Measured]:
        seen = [(self.normalizer, *self.rows.read(flat))] if self.normalizer else []
        if self.rows.edges and self.edge_normalizer:
            linked, edges = self.rows.edges.read(flat[..., -self.rows.edges.size :])
            seen.append((self.edge_normalizer, linked, edges[..., 2:]))
        for normalizer, present, items in seen:
            yield (
                normalizer,
                normalizer.measure(items, present if observing is None else present * observing[..., None, None]),
            )


class SetEncoder(ItemEncoder):
    def __init__(self, rows: Rows, context_size: int, settings: ModelSettings) -> None:
        super().__init__(rows, context_size, settings.hid_size, settings)
        width = HEADS * HEAD_SIZE
        self.hidden, self.score = Linear(settings.hid_size, width), Linear(settings.hid_size, HEADS, bias=False)
        self.size = 2 * width + 1

    def forward(self, flat: Tensor, context: Tensor) -> Tensor:
        present, hidden = self.encode(flat, context)
        pooled = pool(self.hidden(hidden), SHARPNESS * self.score(hidden), present)
        return torch.cat([pooled, present.sum(-2).log1p()], -1)
