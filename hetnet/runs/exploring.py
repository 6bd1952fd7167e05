"""The noise that a clone's Box actions start with. With too little it never improves, and with too much it is worse."""

import math
from bisect import bisect_left
from typing import Any

import torch

from hetnet.evaluation.episodes import EvalSetup, play_episodes
from hetnet.evaluation.verdicts import excess

FLOORS = (0.2, 0.14, 0.1, 0.07, 0.05, 0.035, 0.0)  # for the deviations, as a share of half an action's range
AFFORDABLE = 0.02  # of the return
EPISODES = 16


@torch.no_grad()
def widen_deviations(setup: EvalSetup, seed: int) -> None:
    """Takes the largest floor that costs little return and worsens no constraint. All play the same episodes."""
    fitted = [(own, own.clone()) for head in setup.actor.heads if (own := head.log_deviation) is not None]
    if not fitted:
        return

    def set_floor(floor: float) -> None:
        for own, least in fitted:
            own.copy_(least.clamp(min=math.log(floor)) if floor else least)

    def play(floor: float) -> dict[str, Any]:
        set_floor(floor)
        return play_episodes(setup, EPISODES, seed, greedy=False).summary

    before = play(0.0)
    set_floor(FLOORS[bisect_left(FLOORS[:-1], True, key=lambda floor: _costs_little(before, play(floor)))])


def _costs_little(before: dict[str, Any], after: dict[str, Any]) -> bool:
    was, now = before["agent_return"], after["agent_return"]
    if was is None or now is None or now < was - AFFORDABLE * abs(was):
        return False
    verdicts = before.get("constraints", {})
    return all(excess(after["constraints"][name]) <= excess(verdict) for name, verdict in verdicts.items())
