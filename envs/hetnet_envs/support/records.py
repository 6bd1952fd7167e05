"""Operations on tensors, and on every tensor of a nested record at once."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Record = TypeVar("Record")


def map_tensors(function: Callable[..., Tensor], record: Record, *others: Record) -> Record:
    """Apply `function` to matching tensors of named tuples, tuples, lists and dictionaries. None stays None."""
    # Every step comes through here many times, so the plain cases go first and skip `cast`.
    whole: Any = record
    if isinstance(whole, Tensor):
        whole = function(whole, *others)
    elif isinstance(whole, dict):
        whole = {key: map_tensors(function, whole[key], *(other[key] for other in cast(Any, others))) for key in whole}
    elif whole is not None:
        kind = type(whole)
        if others:
            fields = [map_tensors(function, *group) for group in zip(whole, *cast(Any, others), strict=True)]
        else:
            fields = [None if field is None else map_tensors(function, field) for field in whole]
        whole = kind(*fields) if hasattr(kind, "_fields") else kind(fields)
    return whole  # type: ignore[no-any-return]


def concatenate(records: Sequence[Record], dim: int = 0) -> Record:
    return map_tensors(lambda *tensors: torch.cat(tensors, dim), *records)


def tensors_of(record: object) -> list[Tensor]:
    """The record's tensors as a flat list, which a checkpoint can hold."""
    found: list[Tensor] = []
    _add_tensors([record], found)
    return found


def _add_tensors(fields: Any, found: list[Tensor]) -> None:
    for field in fields:
        if field is None:
            continue
        if isinstance(field, Tensor):
            found.append(field)
        else:
            _add_tensors(field.values() if isinstance(field, dict) else field, found)


def refill(template: Record, tensors: Sequence[Tensor]) -> Record:
    """The inverse of `tensors_of`, on the template's device."""
    remaining = iter(tensors)
    return map_tensors(lambda old: next(remaining).to(old.device), template)


@lru_cache(maxsize=2**14)
def constant(values: tuple[float, ...] | float, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A tensor that is made once, since each copy to a GPU waits for it. It is shared, so never change it."""
    with torch.inference_mode(False):  # or one that was first made in that mode could not serve in training
        return torch.tensor(values, dtype=dtype, device=device)


def as_index(places: Sequence[int], device: torch.device) -> Tensor:
    """To index with in the place of a list, which torch would copy to the device each time."""
    return constant(tuple(places), torch.long, device)


def one_hot(index: Tensor, size: int) -> Tensor:
    """As float32, and without the range check that makes torch's own wait for the GPU."""
    return torch.zeros(*index.shape, size, device=index.device).scatter_(-1, index[..., None], 1.0)


def where_rows(flags: Tensor, chosen: Record, others: Record) -> Record:
    """Of two records of `[envs, ...]` tensors: the first one's rows where `[envs]` is true, and else the second's."""
    return map_tensors(lambda new, old: torch.where(flags.view(-1, *[1] * (old.dim() - 1)), new, old), chosen, others)
