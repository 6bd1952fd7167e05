"""Whether a result keeps its `--constraints`, and how it compares with its `--baseline`."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any

from hetnet.evaluation.intervals import Estimate, describe_bounds, episode_estimate, info_estimate
from hetnet.settings.bounds import FEWEST_EPISODES, Bound


class Standing(IntEnum):
    BROKEN = 0  # the mean is above the bound, or is not known
    UNCLEAR = 1  # the mean is within the bound, but not its whole interval, or the episodes are too few
    HOLDS = 2


_WORDS = {Standing.BROKEN: "does NOT hold", Standing.UNCLEAR: "may hold", Standing.HOLDS: "holds"}


def judge_bounds(metrics: Mapping[str, Any], bounds: Mapping[str, Bound]) -> dict[str, dict[str, Any]]:
    """A result's `constraints`: for each, the `bound`, the `mean` with its interval, and whether it `holds`."""
    verdicts = {}
    for name, bound in bounds.items():
        mean, low, high = info_estimate(metrics, name) or (None, None, None)
        holds = high is not None and high <= bound.most and metrics["episodes"] >= FEWEST_EPISODES
        verdicts[name] = {"bound": bound.most, "mean": mean, "low": low, "high": high, "holds": holds}
    return verdicts


def standing(verdict: Mapping[str, Any]) -> Standing:
    is_within = verdict["mean"] is not None and verdict["mean"] <= verdict["bound"]
    return Standing(is_within + verdict["holds"])


def excess(verdict: Mapping[str, Any]) -> float:
    """How far the mean is above the bound, as a share of the bound unless that is 0."""
    if verdict["mean"] is None:
        return 0.0
    return float(max(0, verdict["mean"] - verdict["bound"]) / (abs(verdict["bound"]) or 1))


def describe_constraints(summary: Mapping[str, Any]) -> Iterator[str]:
    for name, verdict in summary.get("constraints", {}).items():
        if verdict["mean"] is None:
            found = "cannot be judged, since no agent has reported it"
        else:
            interval = describe_bounds(Estimate(verdict["mean"], verdict["low"], verdict["high"]), " ({} to {})")
            found = f"{_WORDS[standing(verdict)]}, at {verdict['mean']:.4g}{interval}"
        yield f"{name} <= {verdict['bound']:g} {found}"


def describe_difference(summary: Mapping[str, Any]) -> str:
    """The policy's return less the baseline's, over the same episodes."""
    difference, theirs = summary["over_baseline"], summary["baseline"]["agent_return"]
    if difference["agent_return"] is None or theirs is None:
        return "return not finite"
    estimate = episode_estimate(difference, "agent_return", summary["episodes"])
    text = f"return {estimate.value:+.3g}{describe_bounds(estimate, ' ({} to {})', '+.3g')}"
    if theirs:
        text += f", or {estimate.value / abs(theirs):+.1%}"
    if estimate.low is None or estimate.high is None or estimate.low <= 0 <= estimate.high:
        return f"{text}: no clear difference"
    return f"{text}: the team is {'better' if estimate.low > 0 else 'worse'}"
