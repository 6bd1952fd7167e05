"""The form of `--constraints`: how a metric from the infos is reduced over an episode, and the most that it may be."""

import math
from typing import Any, Literal, NamedTuple, get_args

Reduction = Literal["sum", "mean", "max", "last"]
FEWEST_EPISODES = 64  # that can show a bound to hold, since fewer may well miss a rare breach


class Bound(NamedTuple):
    reduction: str
    most: float


def parse_bound(text: object) -> Bound:
    reduction, _, most = str(text).partition(":")
    bound = Bound(reduction.strip(), float(most))
    if bound.reduction not in get_args(Reduction) or not math.isfinite(bound.most):
        raise ValueError(text)
    return bound


def checked_constraints(given: Any) -> Any:
    """Each bound as the text `REDUCTION:MOST`. In YAML, `mean: 0.01` with a space is a mapping, and means the same."""
    if not isinstance(given, dict):
        return given
    checked = {}
    for name, text in given.items():
        pairs = [f"{key}:{value}" for key, value in text.items()] if isinstance(text, dict) else [text]
        try:
            [bound] = map(parse_bound, pairs)
        except ValueError:
            raise ValueError(f"{name} must be sum, mean, max or last and its upper bound, as in mean:0.01") from None
        checked[name] = f"{bound.reduction}:{bound.most!r}"
    return checked


def multiplier_name(name: str) -> str:
    """The named scalar that weighs that metric against the reward."""
    return f"multiplier_{name}"
