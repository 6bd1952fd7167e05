"""Gymnasium spaces: which are supported, how they lie in a flat tensor, and how they are saved."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, EnumType
from itertools import islice
from operator import itemgetter
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from hetnet_envs.entities import Entities, Pointer
from hetnet_envs.sets import BoundedGraph, BoundedSequence
from hetnet_envs.support.errors import BadInputError

Space = spaces.Space[Any]


def leaves(space: Space) -> Iterator[Space]:
    """The spaces inside nested Dict and Tuple spaces, in the order of `gymnasium.spaces.flatten`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from leaves(part)
    else:
        yield space


def plain_key(key: Any) -> Any:
    """A Dict's key as it is saved. An Enum member becomes its value if it is an int or a str, and else its name."""
    if isinstance(key, Enum):
        return key.value if isinstance(key, int | str) else key.name
    return key.item() if isinstance(key, np.generic) else key


def by_plain_key(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    return {plain_key(key): value for key, value in mapping.items()}


def under_key(key: Any, values: Sequence[Any]) -> list[Any]:
    """Each dictionary's value for `key`. An Enum member and its `plain_key` count as the same key."""
    try:
        return list(map(itemgetter(key), values))
    except KeyError:
        return [by_plain_key(value)[plain_key(key)] for value in values]


def _enum_origins(space: spaces.Dict) -> dict[str, Any]:
    """The module, class and name of each key that is an Enum member, for `space_from_data` to find it again."""
    enums = [
        [plain_key(key), type(key).__module__, type(key).__qualname__, key.name]
        for key in space
        if isinstance(key, Enum)
    ]
    return {"enums": enums} if enums else {}


def _enum_member(key: Any, module: str, qualname: str, name: str) -> Any:
    """The Enum member if its module is loaded, or else the plain `key`. Nothing is imported."""
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found.__members__.get(name, key) if isinstance(found, EnumType) else key


class DictAction(dict[Any, Any]):
    """An action that also finds a plain key by its Enum member, for a policy loaded before the Enum is defined."""

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key if super().__contains__(key) else plain_key(key))

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(key) or super().__contains__(plain_key(key))

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def without_text(space: Space, path: str = "") -> tuple[Space, list[str]]:
    """The space without the Dict entries that hold text, such as MiniGrid's mission, and those entries' names."""
    if not isinstance(space, spaces.Dict):
        return space, []
    kept, left_out = [], []
    for key, part in space.items():
        name = f"{path}{plain_key(key)}"
        if isinstance(part, spaces.Text) or (part.dtype is not None and part.dtype.kind == "U"):
            left_out.append(name)
        else:
            numbers, inner = without_text(part, f"{name}.")
            kept.append((key, numbers))
            left_out += inner
    return (spaces.Dict(kept), left_out) if kept and left_out else (space, [])


def require_supported(space: Space, what: str, may_hold_sets: bool = False) -> None:
    for leaf in leaves(space):
        if may_hold_sets and isinstance(leaf, BoundedSequence):
            require_supported(leaf.feature_space, f"an item of a Sequence in {what}")
        elif may_hold_sets and isinstance(leaf, BoundedGraph):
            require_supported(leaf.parts, what, may_hold_sets)
        elif may_hold_sets and isinstance(leaf, spaces.Sequence | spaces.Graph):
            kind = "Graph" if isinstance(leaf, spaces.Graph) else "Sequence"
            raise BadInputError(f"{what} holds a {kind} with no largest size; use hetnet_envs.Bounded{kind}")
        elif isinstance(leaf, Pointer) and leaf is not space:
            raise BadInputError(f"{what} holds a Pointer among other things, but that must be a whole action space")
        elif not isinstance(leaf, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            raise BadInputError(
                f"{what} holds a {type(leaf).__name__} space, which cannot be trained; encode it as a Gymnasium Box, "
                "Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of those"
            )


def choices_of(leaf: Space) -> list[int]:
    """The number of options of each discrete choice in a leaf space; none for a Box."""
    if isinstance(leaf, spaces.Discrete):
        return [int(leaf.n)]
    if isinstance(leaf, spaces.MultiDiscrete):
        return [int(options) for options in leaf.nvec.flat]
    return [2] * spaces.flatdim(leaf) if isinstance(leaf, spaces.MultiBinary) else []


def is_wide(space: Space) -> bool:
    """Whether it holds numbers with more digits than float32 has."""
    if any(is_wide(leaf.feature_space) for leaf in leaves(space) if isinstance(leaf, BoundedSequence)):
        return True
    if any(is_wide(leaf.parts) for leaf in leaves(space) if isinstance(leaf, BoundedGraph)):
        return True
    return any(isinstance(leaf, spaces.Box) and not np.can_cast(leaf.dtype, np.float32) for leaf in leaves(space))


def _bound(bound: np.generic) -> float:
    """A Box's bound as a float. An unbounded integer Box holds its type's limits, which become infinities."""
    if isinstance(bound, np.integer) and bound.itemsize >= 4 and bound:
        limits = np.iinfo(bound.dtype)
        return {limits.min: -np.inf, limits.max: np.inf}.get(int(bound), float(bound))
    return float(bound.item())


class ActionLayout:
    """An action as columns: first each discrete choice as an index from 0, then each Box number in its own units."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.choices = [options for leaf in leaves(space) for options in choices_of(leaf)]
        boxes = [leaf for leaf in leaves(space) if isinstance(leaf, spaces.Box)]
        self.low = [_bound(bound) for box in boxes for bound in box.low.flat]
        self.high = [_bound(bound) for box in boxes for bound in box.high.flat]
        self.size = sum(self.choices) + len(self.low)  # with each choice spread over its options
        # The options that point at an entity, which count as one where the action is an input.
        self.pointed = space.count if isinstance(space, Pointer) else 0
        self.encoded_size = space.plain + 1 if isinstance(space, Pointer) else self.size

    def to_action(self, columns: list[float]) -> Any:
        """The member of the space that one agent's columns stand for."""
        return self.to_actions(np.array([columns]))[0]

    def to_actions(self, rows: NDArray[Any]) -> list[Any]:
        """The members of the space that `[agents, columns]` rows stand for."""
        columns = rows.astype(np.float64).T
        return _build_actions(self.space, len(rows), iter(columns), iter(columns[len(self.choices) :]))

    def to_columns(self, action: Any) -> list[float]:
        """The inverse of `to_action`. Numbers are clipped to their bounds, and any other misfit is a `ValueError`."""
        indices, numbers = list[float](), list[float]()
        for leaf, value in _parts_of(self.space, action):
            values = np.asarray(value, float).ravel()
            if isinstance(leaf, spaces.Box):
                fits = values.size == leaf.low.size and np.isfinite(values).all()
                numbers += list(values)
            else:
                options, values = choices_of(leaf), values - np.ravel(getattr(leaf, "start", 0))
                fits = len(values) == len(options) and all(i in range(n) for i, n in zip(values, options, strict=True))
                indices += list(values)
            if not fits:
                raise ValueError(f"{value!r} is not in {leaf}")
        return [*indices, *np.clip(numbers, self.low, self.high)]

    def first_allowed(self, mask: Any) -> Any:
        """The action with each choice's first option that the mask allows, and each number as near 0 as it may be."""
        allowed = np.split(self.flatten_mask(mask), np.cumsum(self.choices))[:-1]
        return self.to_action([*(float(options.argmax()) for options in allowed), *[0.0] * len(self.low)])

    def flatten_mask(self, mask: Any) -> NDArray[np.bool_]:
        """A mask in the form that `space.sample` takes, or already flat, as one flag for each option."""
        flat = np.concatenate(_mask_parts(self.space, mask))
        if flat.size != sum(self.choices):
            raise ValueError(f"its action mask has {flat.size} entries, but {self.space} needs {sum(self.choices)}")
        return flat

    def flatten_masks(self, masks: list[Any]) -> NDArray[np.bool_]:
        """`[masks, options]`: `flatten_mask` of each."""
        if isinstance(self.space, spaces.Discrete) and (rows := np.asarray(masks)).shape[1:] == (self.choices[0],):
            return np.asarray(rows != 0)
        return np.array(list(map(self.flatten_mask, masks)))


def _parts_of(space: Space, value: Any) -> list[tuple[Space, Any]]:
    """Each leaf of `space`, with its part of `value`."""
    if isinstance(space, spaces.Dict):
        return [pair for key, part in space.items() for pair in _parts_of(part, *under_key(key, [value]))]
    if isinstance(space, spaces.Tuple):
        return [pair for part, item in zip(space, value, strict=True) for pair in _parts_of(part, item)]
    return [(space, value)]


def _build_actions(space: Space, count: int, indices: Iterator[Any], numbers: Iterator[Any]) -> list[Any]:
    """The iterators give one column after another, each with a value for all `count` agents."""
    if isinstance(space, spaces.Discrete):
        return list((next(indices).astype(np.int64) + int(space.start)).tolist())
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        by_part = [_build_actions(part, count, indices, numbers) for part in parts]
        by_agent = zip(*by_part, strict=True) if by_part else [()] * count
        if isinstance(space, spaces.Tuple):
            return list(by_agent)
        return [DictAction(zip(space, values, strict=True)) for values in by_agent]
    shape = space.shape or ()
    source = numbers if isinstance(space, spaces.Box) else indices
    values = np.array(list(islice(source, math.prod(shape)))).T.reshape(count, *shape)
    if isinstance(space, spaces.Box):
        # Clipped again here: a float32 bound can lie just outside a float64 one.
        values = values if space.dtype.kind == "f" else values.round().clip(-(2**62), 2**62)
        values = np.clip(values, space.low, space.high)
    elif isinstance(space, spaces.MultiDiscrete):
        values = values + space.start
    members = np.ascontiguousarray(values, dtype=space.dtype)
    return list(members) if shape else list(map(np.asarray, members))


def _mask_parts(space: Space, mask: Any) -> list[NDArray[np.bool_]]:
    if mask is None or isinstance(space, spaces.Box):
        return [np.ones(sum(sum(choices_of(leaf)) for leaf in leaves(space)), bool)]
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        given = by_plain_key(mask)
        return [flags for key, part in space.items() for flags in _mask_parts(part, given.get(plain_key(key)))]
    if isinstance(space, spaces.Tuple) and isinstance(mask, tuple | list) and len(mask) == len(space):
        return [flags for part, given in zip(space, mask, strict=True) for flags in _mask_parts(part, given)]
    if isinstance(space, spaces.MultiBinary) and np.size(mask) == spaces.flatdim(space):
        # Gymnasium: 0 and 1 force that value, 2 leaves the choice free. Booleans say which may be on.
        forced = np.ravel(mask)
        if forced.dtype == bool:
            forced = np.where(forced, 2, 0)
        return [np.stack([forced != 1, forced != 0], axis=-1).ravel()]
    if isinstance(mask, tuple | list) and not np.isscalar(mask[0]):
        return [flags for part in mask for flags in _mask_parts(spaces.Discrete(len(part)), part)]
    return [np.ravel(mask) != 0]


def space_to_data(space: Space) -> dict[str, Any]:
    """The space as lists, strings and numbers."""
    if isinstance(space, spaces.Dict):
        parts = [[plain_key(key), space_to_data(part)] for key, part in space.items()]
        return {"type": "Dict", "spaces": parts} | _enum_origins(space)
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [space_to_data(part) for part in space]}
    if isinstance(space, BoundedSequence):
        item = space_to_data(space.feature_space)
        return {"type": "Sequence", "item": item, "limit": space.limit, "stack": space.stack}
    if isinstance(space, BoundedGraph):
        return {"type": "Graph", "parts": space_to_data(space.parts)}
    if isinstance(space, spaces.Discrete):
        pointer = {"pointer": [space.plain, space.at, space.count]} if isinstance(space, Pointer) else {}
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)} | pointer
    if isinstance(space, spaces.MultiDiscrete):
        return {
            "type": "MultiDiscrete",
            "nvec": space.nvec.tolist(),
            "start": space.start.tolist(),
            "dtype": str(space.dtype),
        }
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    assert isinstance(space, spaces.Box)
    low, high = (
        ends.flat[0].item() if np.unique(ends).size == 1 else ends.tolist() for ends in (space.low, space.high)
    )
    layout = (
        {"entities": [[name, *sizes] for name, sizes in space.layout.items()]} if isinstance(space, Entities) else {}
    )
    return {"type": "Box", "low": low, "high": high, "shape": list(space.shape), "dtype": str(space.dtype)} | layout


def space_from_data(data: Mapping[str, Any]) -> Space:
    match data["type"]:
        case "Dict":
            members = {origin[0]: _enum_member(*origin) for origin in data.get("enums", ())}
            return spaces.Dict([(members.get(key, key), space_from_data(part)) for key, part in data["spaces"]])
        case "Tuple":
            return spaces.Tuple(space_from_data(part) for part in data["spaces"])
        case "Sequence":
            return BoundedSequence(space_from_data(data["item"]), data["limit"], data["stack"])
        case "Graph":
            nodes, edges = cast(Any, space_from_data(data["parts"]))
            return BoundedGraph(nodes.feature_space, (*edges.feature_space, None)[1], nodes.limit, edges.limit)
        case "Box" if "entities" in data:
            return Entities({name: sizes for name, *sizes in data["entities"]})
        case "Discrete" if "pointer" in data:
            return Pointer(*data["pointer"])
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], dtype=data["dtype"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
    low, high = (np.full(data["shape"], data[end], dtype=data["dtype"]) for end in ("low", "high"))
    return spaces.Box(low, high, dtype=data["dtype"])
