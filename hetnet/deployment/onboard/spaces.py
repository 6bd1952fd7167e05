"""Observations, masks and actions, for spaces that are given as a manifest's plain data."""

import math
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

SpaceData = Mapping[str, Any]
LARGEST_FLOAT = float(np.finfo(np.float32).max)


class NotFinite(ValueError):
    """A reading that has the right form, but no value."""


def _members(space: SpaceData) -> list[tuple[Any, SpaceData]] | None:
    """The keys and spaces inside a Dict or a Tuple."""
    if "spaces" not in space:
        return None
    return list(enumerate(space["spaces"]) if space["type"] == "Tuple" else space["spaces"])


def _lookup(key: Any, value: Any) -> Any:
    """`value[key]`, where the key may be the name of an Enum member, as it is in a manifest."""
    try:
        return value[key]
    except KeyError:
        return _by_name(value)[key]


def _name(key: Any) -> Any:
    return key.name if isinstance(key, Enum) and not isinstance(key, int | str) else key


def _by_name(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    return {_name(key): value for key, value in mapping.items()}


class DictAction(dict[Any, Any]):
    """A Dict action. Its keys are names, but an Enum member finds its entry too."""

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(_name(key))

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(_name(key))

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(_name(key), default)


def _shape(leaf: SpaceData) -> tuple[int, ...]:
    if leaf["type"] == "MultiBinary":
        return tuple(np.ravel(leaf["n"]).tolist())
    return tuple(leaf["shape"]) if leaf["type"] == "Box" else np.shape(leaf.get("nvec", 0))


def choices(space: SpaceData) -> list[int]:
    """The number of options of each discrete choice."""
    if (members := _members(space)) is not None:
        return [options for _, member in members for options in choices(member)]
    if space["type"] in ("Box", "MultiBinary"):
        return [] if space["type"] == "Box" else [2] * math.prod(_shape(space))
    return [space["n"]] if space["type"] == "Discrete" else np.ravel(space["nvec"]).tolist()


def flatten(space: SpaceData, value: Any) -> NDArray[Any]:
    """As `gymnasium.spaces.flatten`, but a value that does not fit is an error."""
    if (members := _members(space)) is not None:
        return np.concatenate([flatten(member, _lookup(key, value)) for key, member in members])
    if space["type"] == "Graph":
        nodes, edges, links = value
        links = np.zeros((0, 2)) if links is None else np.reshape(links, (-1, 2))
        return flatten(
            space["parts"], (nodes, [(link, None if edges is None else edges[i]) for i, link in enumerate(links)])
        )
    if space["type"] == "Sequence":
        return _padded(space, _unstacked(space["item"], value) if space["stack"] else list(value))
    numbers, shape = np.asarray(value, np.float64), _shape(space)
    if numbers.shape != shape and not numbers.size == math.prod(shape) == 1:
        raise ValueError(f"its shape is {numbers.shape}, but its space has {shape}")
    if not np.vdot(numbers, numbers) <= LARGEST_FLOAT**2:
        raise NotFinite("it holds NaN or infinity")
    if space["type"] in ("Box", "MultiBinary"):
        return numbers.ravel()
    indices = (numbers.reshape(shape) - space["start"]).ravel().astype(int)
    codes = [np.arange(options) == index for options, index in zip(choices(space), indices, strict=True)]
    if not all(code.any() for code in codes):
        raise ValueError(f"{value!r} is outside its {space['type']} space")
    return np.concatenate(codes)


def _unstacked(item: SpaceData, stacked: Any) -> list[Any]:
    if (members := _members(item)) is None:
        return list(stacked)
    columns = [_unstacked(member, _lookup(key, stacked)) for key, member in members]
    return [dict(zip(dict(members), row, strict=True)) for row in zip(*columns, strict=True)]


def _flat_size(space: SpaceData) -> int:
    if (members := _members(space)) is not None:
        return sum(_flat_size(member) for _, member in members)
    return math.prod(_shape(space)) if space["type"] in ("Box", "MultiBinary") else sum(choices(space))


def _padded(space: SpaceData, items: list[Any]) -> NDArray[Any]:
    """`limit` rows: 1 and an item, or all zeros."""
    if len(items) > space["limit"]:
        raise ValueError(f"it has a set of {len(items)} items, but the export's max_set_size is {space['limit']}")
    rows = np.zeros((space["limit"], 1 + _flat_size(space["item"])))
    for row, item in zip(rows, items, strict=False):
        row[0], row[1:] = 1, flatten(space["item"], item)
    return rows.ravel()


def allowed_options(space: SpaceData, mask: Any) -> list[bool]:
    """A flag for each option, from a mask that is flat or in the form that Gymnasium's `sample` takes."""
    if mask is None or space["type"] == "Box":
        return [True] * sum(choices(space))
    members = _members(space) or []
    if space["type"] == "Dict" and isinstance(mask, Mapping):
        return [flag for key, member in members for flag in allowed_options(member, _by_name(mask).get(key))]
    if space["type"] == "Tuple" and isinstance(mask, tuple | list) and len(mask) == len(members):
        return [flag for key, member in members for flag in allowed_options(member, mask[key])]
    if space["type"] == "MultiBinary" and np.size(mask) == len(choices(space)):
        # 0 and 1 force that value, and 2 leaves the choice free. Truth values say which may be on.
        codes = np.ravel(mask) * (2 if np.asarray(mask).dtype == bool else 1)
        return [flag for forced in codes for flag in (forced != 1, forced != 0)]
    if isinstance(mask, tuple | list) and not np.isscalar(mask[0]):
        return [flag for part in mask for flag in allowed_options({"type": "Discrete"}, part)]
    return list(np.ravel(mask) != 0)


def build_action(space: SpaceData, indices: Iterator[float], numbers: Iterator[float]) -> Any:
    """The member of the space with these discrete choices, counted from 0, and these Box numbers."""
    if space["type"] == "Discrete":
        return int(next(indices)) + space["start"]
    if (members := _members(space)) is not None:
        parts = {key: build_action(member, indices, numbers) for key, member in members}
        return DictAction(parts) if space["type"] == "Dict" else tuple(parts.values())
    shape, dtype = _shape(space), np.dtype(space.get("dtype", "int8"))
    values = np.fromiter(numbers if space["type"] == "Box" else indices, np.float64, math.prod(shape)).reshape(shape)
    if space["type"] != "Box":
        return np.asarray(values + space.get("start", 0), dtype)
    whole = values if dtype.kind == "f" else values.round().clip(-(2**62), 2**62)
    return np.asarray(np.clip(whole, np.array(space["low"], float), np.array(space["high"], float)), dtype)


def within_bounds(space: SpaceData, action: Any) -> Any:
    """The action with its Box numbers clipped, as they are in training. Any other misfit is a `ValueError`."""
    if (members := _members(space)) is not None:
        parts = {key: within_bounds(member, _lookup(key, action)) for key, member in members}
        return DictAction(parts) if space["type"] == "Dict" else tuple(parts.values())
    numbers = flatten(space, np.reshape(action, _shape(space)))
    return build_action(space, iter(()), iter(numbers)) if space["type"] == "Box" else action
