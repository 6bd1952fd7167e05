"""What a checkpoint may hold: only what `torch.load(weights_only=True)` reads back."""

import io
from typing import Any

import numpy as np
import torch

from hetnet.system.errors import BadInputError

_ARRAY = "__numpy__"


class UnsavableError(BadInputError):
    """A value that could be written, but never read again."""


def to_plain(value: Any, where: str) -> Any:
    """NumPy's numbers and text become Python's, and its arrays tensors of bytes, which `from_plain` turns back."""
    if value is None or type(value) in (bool, int, float, str, torch.Tensor):
        return value
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufcUS":
        raw = torch.tensor(np.frombuffer(value.tobytes(), np.uint8))
        return {_ARRAY: value.dtype.str, "shape": value.shape, "bytes": raw}
    if isinstance(value, dict):
        return {to_plain(key, f"a key of {where}"): to_plain(item, f"{where}[{key!r}]") for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(to_plain(item, f"{where}[{index}]") for index, item in enumerate(value))
    try:
        file = io.BytesIO()
        torch.save(value, file)
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except Exception:
        raise UnsavableError(
            f"{where} is a {type(value).__name__}, which a checkpoint cannot hold; use tensors, arrays, numbers, "
            "text, lists, tuples and dictionaries"
        ) from None
    return value


def from_plain(value: Any) -> Any:
    if isinstance(value, dict) and _ARRAY in value:
        return np.frombuffer(value["bytes"].numpy().tobytes(), value[_ARRAY]).reshape(value["shape"]).copy()
    if type(value) is dict:
        return {key: from_plain(item) for key, item in value.items()}
    return type(value)(map(from_plain, value)) if type(value) in (list, tuple) else value
