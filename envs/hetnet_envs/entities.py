"""Spaces for entities: a flat observation with a declared layout, and an action that points at one of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from hetnet_envs.support.errors import BadInputError


class Entities(spaces.Box):
    """A flat vector, whose parts come in the order given: `Entities(own=4, allies=(2, 6), enemies=(3, 6))`.

    A number is that many plain values. A pair is that many rows of that many values, one row for each entity. A row of
    zeros is an entity that is not there.
    """

    def __init__(self, layout: Mapping[str, Any] | None = None, /, **parts: int | tuple[int, int]) -> None:
        given = {**(layout or {}), **parts}
        self.layout = {name: tuple(np.ravel(sizes).tolist()) for name, sizes in given.items()}
        for name, sizes in self.layout.items():
            if not (len(sizes) in (1, 2) and all(type(size) is int and size >= 0 for size in sizes) and sizes[-1]):
                raise BadInputError(
                    f"Entities has {name}={given[name]!r}, but takes a size, or (entities, size of each)"
                )
        super().__init__(-np.inf, np.inf, (sum(int(np.prod(sizes)) for sizes in self.layout.values()),), np.float32)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entities) and list(self.layout.items()) == list(other.layout.items())

    def __repr__(self) -> str:
        parts = (f"{name}={sizes if sizes[1:] else sizes[0]}" for name, sizes in self.layout.items())
        return f"Entities({', '.join(parts)})"


class Pointer(spaces.Discrete):
    """`plain` ordinary actions, then one for each of `count` entities: `Pointer(5, "enemies", 3)`.

    `at` names a part of an `Entities` observation, or the key of a Sequence or Graph in a Dict observation.
    """

    def __init__(self, plain: int, at: str, count: int) -> None:
        super().__init__(plain + count)
        self.plain, self.at, self.count = int(plain), at, int(count)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pointer) and repr(self) == repr(other)

    def __repr__(self) -> str:
        return f"Pointer({self.plain}, {self.at!r}, {self.count})"
