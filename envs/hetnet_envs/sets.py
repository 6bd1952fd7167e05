"""Observations that are sets of varying size. In a flat tensor, a set is `limit` rows: 1 and an item, or all zeros."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from numpy.typing import NDArray

DEFAULT_LIMIT = 32
EDGES_PER_NODE = 4  # the room that a Graph gets, unless it is a `BoundedGraph`


class BoundedSequence(spaces.Sequence):
    """A `Sequence` of at most `limit` items, which `gymnasium.spaces.flatten` pads to one length."""

    def __init__(self, space: spaces.Space[Any], limit: int = DEFAULT_LIMIT, stack: bool = False) -> None:
        super().__init__(space, stack=stack)
        self.limit = limit

    @property
    def is_np_flattenable(self) -> bool:  # type: ignore[override]
        return True

    def items(self, value: Any) -> list[Any]:
        items = list(iterate(self.stacked_feature_space, value) if self.stack else value)
        if len(items) > self.limit:
            raise ValueError(f"it has a set of {len(items)} items, but max_set_size is {self.limit}; raise that")
        return items

    def from_items(self, items: list[Any]) -> Any:
        if not self.stack:
            return tuple(items)
        stacked: Any = create_empty_array(self.feature_space, len(items))
        return concatenate(self.feature_space, items, stacked) if items else stacked

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        if mask is not None or probability is not None:
            return super().sample(mask, probability)
        return self.from_items([self.feature_space.sample() for _ in range(self.np_random.integers(self.limit + 1))])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BoundedSequence) and self.limit == other.limit and super().__eq__(other)


class BoundedGraph(spaces.Graph):
    """A `Graph` of at most `limit` nodes. Flat, it is two sets: the nodes, and the edges with their two ends first."""

    def __init__(
        self, node_space: Any, edge_space: Any, limit: int = DEFAULT_LIMIT, edge_limit: int | None = None
    ) -> None:
        super().__init__(node_space, edge_space)
        self.limit, self.edge_limit = limit, EDGES_PER_NODE * limit if edge_limit is None else edge_limit
        edge = spaces.Tuple([spaces.Box(0, np.inf, (2,)), *([] if edge_space is None else [edge_space])])
        self.nodes, self.edges = BoundedSequence(node_space, limit), BoundedSequence(edge, self.edge_limit)
        self.parts = spaces.Tuple([self.nodes, self.edges])

    @property
    def is_np_flattenable(self) -> bool:  # type: ignore[override]
        return True

    def to_parts(self, graph: Any) -> tuple[list[Any], list[Any]]:
        nodes, edges, links = graph
        links = np.zeros((0, 2)) if links is None else np.reshape(links, (-1, 2))
        if len(links) > self.edge_limit:
            raise ValueError(f"it has {len(links)} edges, but there is room for {self.edge_limit}; raise max_set_size")
        if not ((links >= 0) & (links < len(nodes))).all():
            raise ValueError(f"its edge_links name a node that is not among its {len(nodes)}")
        has_features = self.edge_space is not None and len(links)
        return list(nodes), list(zip(links, edges, strict=True) if has_features else zip(links))

    def from_parts(self, nodes: Any, edges: Any) -> Any:
        links = np.array([edge[0] for edge in edges], np.int32).reshape(-1, 2)
        features = None if self.edge_space is None else np.array([edge[1] for edge in edges])
        return spaces.GraphInstance(np.array(nodes), features, links)

    def sample(self, *_: Any, **__: Any) -> Any:
        nodes = self.nodes.sample()
        edges = self.edges.sample() if nodes else ()
        return self.from_parts(nodes, [(self.np_random.integers(len(nodes), size=2), *edge[1:]) for edge in edges])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BoundedGraph) and self.parts == other.parts


def bounded(space: spaces.Space[Any], limit: int) -> spaces.Space[Any]:
    """`space` with each plain `Sequence` or `Graph` in it replaced by a bounded one, of at most `limit` items."""
    if isinstance(space, BoundedSequence | BoundedGraph):
        return space
    if isinstance(space, spaces.Graph):
        return BoundedGraph(space.node_space, space.edge_space, limit)
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, bounded(part, limit)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(bounded(part, limit) for part in space)
    return BoundedSequence(space.feature_space, limit, space.stack) if isinstance(space, spaces.Sequence) else space


def _flatdim(space: BoundedSequence) -> int:
    return space.limit * (1 + spaces.flatdim(space.feature_space))


def _flatten(space: BoundedSequence, value: Any) -> NDArray[np.float64]:
    rows = np.zeros((space.limit, 1 + spaces.flatdim(space.feature_space)))
    for row, item in zip(rows, space.items(value), strict=False):
        row[0], row[1:] = 1, np.asarray(spaces.flatten(space.feature_space, item))
    return rows.ravel()


def _unflatten(space: BoundedSequence, flat: NDArray[Any]) -> Any:
    rows = flat.reshape(space.limit, -1)
    return space.from_items([spaces.unflatten(space.feature_space, row[1:]) for row in rows if row[0]])


spaces.flatdim.register(BoundedSequence, _flatdim)
spaces.flatten.register(BoundedSequence, _flatten)
spaces.unflatten.register(BoundedSequence, _unflatten)
spaces.flatdim.register(BoundedGraph, lambda space: spaces.flatdim(space.parts))
spaces.flatten.register(BoundedGraph, lambda space, graph: spaces.flatten(space.parts, space.to_parts(graph)))
spaces.unflatten.register(BoundedGraph, lambda space, flat: space.from_parts(*spaces.unflatten(space.parts, flat)))
