"""Observations that are sets of varying size. In a flat tensor, a set is `limit` rows: 1 and an item, or all zeros."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from numpy.typing import NDArray

DEFAULT_LIMIT = 32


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


def bounded(space: spaces.Space[Any], limit: int) -> spaces.Space[Any]:
    """`space` with each plain `Sequence` in it replaced by a `BoundedSequence` of at most `limit` items."""
    if isinstance(space, BoundedSequence):
        return space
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
