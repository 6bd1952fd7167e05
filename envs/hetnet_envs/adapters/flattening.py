"""Flattening many values of one space at once. A value that does not fit its space is an error."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from hetnet_envs.sets import BoundedGraph, BoundedSequence
from hetnet_envs.spaces import Space, choices_of, is_wide, under_key
from hetnet_envs.support.errors import EnvironmentFault

MISFITS = (ValueError, TypeError, KeyError, IndexError)  # what reading a value that does not fit raises
_LARGEST = np.finfo(np.float32).max


def flatten(space: Space, values: Sequence[Any]) -> NDArray[Any]:
    """`[values, features]`, with each row laid out as by `gymnasium.spaces.flatten`."""
    if isinstance(space, spaces.Dict):
        return np.hstack([flatten(part, under_key(key, values)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return np.hstack([flatten(part, column) for part, *column in zip(space, *values, strict=True)])
    if isinstance(space, BoundedSequence):
        return _padded(space, [space.items(value) for value in values])
    if isinstance(space, BoundedGraph):
        return flatten(space.parts, list(map(space.to_parts, values)))
    array = np.asarray(values)
    shape = array.shape[1:]
    both_hold_one_number = math.prod(shape) == math.prod(space.shape or ()) == 1
    if shape != space.shape and not both_hold_one_number:
        raise ValueError(f"its shape is {shape}, but its space has {space.shape}")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return _one_hot(space, array.reshape(len(values), -1), values)
    rows = np.asarray(array, np.float64 if is_wide(space) else np.float32).reshape(len(values), -1)
    if not (np.abs(rows) <= _LARGEST).all():
        raise ValueError("it holds NaN or infinity")
    return rows


def one_by_one(read: Callable[[Any], NDArray[Any]], values: Sequence[Any], sources: Sequence[str]) -> NDArray[Any]:
    """For values that `read` has refused as a whole. The error names the source of the wrong one."""
    rows = []
    for value, source in zip(values, sources, strict=True):
        try:
            rows.append(read([value]))
        except MISFITS as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise EnvironmentFault(f"{source} is wrong: {reason}") from error
    return np.vstack(rows)


def _padded(space: BoundedSequence, sets: list[list[Any]]) -> NDArray[Any]:
    present = np.arange(space.limit) < np.array([len(items) for items in sets])[:, None]
    rows = np.zeros((*present.shape, 1 + spaces.flatdim(space.feature_space)))
    if present.any():
        rows[present, 0] = 1
        rows[present, 1:] = flatten(space.feature_space, [item for items in sets for item in items])
    return rows.reshape(len(sets), -1)


def _one_hot(
    space: "spaces.Discrete[Any] | spaces.MultiDiscrete[Any]", rows: NDArray[Any], values: Sequence[Any]
) -> NDArray[Any]:
    sizes, indices = np.array(choices_of(space)), np.trunc(rows.astype(float)) - np.ravel(space.start)
    if not (fits := ((indices >= 0) & (indices < sizes)).all(1)).all():
        raise ValueError(f"{values[int(fits.argmin())]!r} is not in {space}")
    flat = np.zeros((len(rows), sizes.sum()), np.float32)
    np.put_along_axis(flat, indices.astype(int) + sizes.cumsum() - sizes, 1, 1)
    return flat
