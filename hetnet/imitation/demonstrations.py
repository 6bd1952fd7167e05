"""Episodes to imitate, and the segments of them that an update learns from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hetnet.layers.by_class import split
from hetnet.system.errors import BadInputError
from hetnet_envs.interface import Observation
from hetnet_envs.spaces import ActionLayout
from hetnet_envs.team import Team


class Demonstrations(NamedTuple):
    """One episode after another. Tensors are `[steps, ...]`, and actions are in the form that `TeamEnv.step` takes."""

    observation: Observation
    taken: list[Tensor]
    wanted: list[Tensor]  # what the teacher would have done
    step: Tensor  # within its episode

    def episodes(self) -> list[range]:
        starts = (self.step == 0).nonzero().flatten().tolist()
        return list(map(range, starts, [*starts[1:], len(self.step)]))


def require_usable(data: Demonstrations, team: Team, source: str) -> None:
    """Refuse numbers that are not finite, and actions that the policy could never take."""
    observation = data.observation
    present = observation.acting()
    masks = observation.action_masks or [None] * len(team.classes)
    by_class = zip(team.classes, observation.features, data.wanted, masks, split(present, team, 1), strict=True)
    for kind, features, actions, mask, acted in by_class:
        choices = ActionLayout(kind.action_space).choices
        indices, options = actions[..., : len(choices)], torch.tensor(choices)
        is_option = (indices >= 0) & (indices < options) & (indices == indices.long())
        faults = {
            "an observation that is not finite": ~features.isfinite().all(-1),
            f"an action that is not in {kind.action_space}": ~(actions.isfinite().all(-1) & is_option.all(-1)),
        }
        if mask is not None and choices:
            chosen = (indices * is_option).nan_to_num().long().split(1, -1)
            pairs = zip(mask.split(choices, -1), chosen, strict=True)
            forbidden = [allowed.any(-1) & ~allowed.gather(-1, index)[..., 0] for allowed, index in pairs]
            faults["an action that its mask forbids"] = torch.stack(forbidden).any(0)
        for fault, flags in faults.items():
            for row, place in (flags & acted).nonzero()[:1].tolist():
                episode = int((data.step[: row + 1] == 0).sum()) - 1
                where = f"at step {int(data.step[row])} of episode {episode}"
                raise BadInputError(f"{source} gives {kind.agents[place]} {fault}, {where}")


def segments(episodes: Sequence[range], steps: int, streams: int) -> Iterator[Tensor]:
    """Endless `[steps, streams]` rows. Each stream goes through random episodes in order, so memory carries on."""

    def any_episode() -> range:
        return episodes[int(torch.randint(len(episodes), ()))]

    # The first are cut short, or episodes of one length would all be at the same step in every batch.
    queues = [list(rows[: 1 + int(torch.randint(len(rows), ()))]) for rows in (any_episode() for _ in range(streams))]
    while True:
        for queue in queues:
            while len(queue) < steps:
                queue += any_episode()
        yield torch.tensor([queue[:steps] for queue in queues]).T
        queues = [queue[steps:] for queue in queues]
