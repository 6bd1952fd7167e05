"""Operations on tensors, and on every tensor of a nested record at once."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Record = TypeVar("Record")


def map_tensors(function: Callable[..., Tensor], record: Record, *others: Record) -> Record:
    """Apply `function` to matching tensors of named tuples, tuples and lists. None stays None."""
    if record is None:
        return record
    if isinstance(record, Tensor):
        return cast(Record, function(record, *others))
    kind: Any = type(record)
    fields = [map_tensors(function, *group) for group in zip(*cast(Any, (record, *others)), strict=True)]
    return cast(Record, kind(*fields) if hasattr(kind, "_fields") else kind(fields))


def concatenate(records: Sequence[Record], dim: int = 0) -> Record:
    return map_tensors(lambda *tensors: torch.cat(tensors, dim), *records)


def tensors_of(record: object) -> list[Tensor]:
    """The record's tensors in order: plain data, fit for a checkpoint."""
    if record is None:
        return []
    if isinstance(record, Tensor):
        return [record]
    return [tensor for field in cast(Any, record) for tensor in tensors_of(field)]


def refill(template: Record, tensors: Sequence[Tensor]) -> Record:
    """The inverse of `tensors_of`, on the template's device."""
    remaining = iter(tensors)
    return map_tensors(lambda old: next(remaining).to(old.device), template)


def one_hot(index: Tensor, size: int) -> Tensor:
    """As float32, and without the range check that makes torch's own wait for the GPU."""
    return torch.zeros(*index.shape, size, device=index.device).scatter_(-1, index[..., None], 1.0)
