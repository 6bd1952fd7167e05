"""A metrics line or an evaluation as one flat dictionary."""

from collections.abc import Mapping
from typing import Any


def flat_metrics(metrics: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """With names such as `info/fuel` and `sides/red/agent_return`. A list has a value for each worker."""
    flat: dict[str, Any] = {}
    for name, value in metrics.items():
        if isinstance(value, list):
            value = {f"worker_{rank}": item for rank, item in enumerate(value)}
        flat |= flat_metrics(value, f"{prefix}{name}/") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat


def under(prefix: str, flat: Mapping[str, Any]) -> dict[str, Any]:
    """The metrics whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): value for name, value in flat.items() if name.startswith(prefix)}
