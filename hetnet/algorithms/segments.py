"""`Segment`: what an algorithm that learns action values keeps of a rollout.

Its *frames* are its steps, then its ends: where the last step led, and perhaps where its first cut-off life stood.
"""

from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.algorithms.returns import lambda_returns
from hetnet.networks.actor import Actor, Inputs, Outputs
from hetnet.networks.critics.team_view import side_sums
from hetnet.rollouts.rollout import Rollout, Situation
from hetnet_envs.interface import Observation
from hetnet_envs.support.records import concatenate, map_tensors, tensors_of


class Segment(NamedTuple):
    """Every tensor has the copies on axis 1. Rewards and endings are those of the value that each agent learns."""

    inputs: Inputs
    first_hidden: Any  # [1, envs, ...]
    samples: list[Tensor]
    elapsed: Tensor
    active: Tensor  # 1 where an agent acted, and the step has a target
    reward: Tensor
    terminated: Tensor
    first_truncation: Tensor  # the next value is that of the second end
    goes_on: Tensor  # the next step continues this one's return
    ends: Situation  # [1 or 2, envs, ...]
    choice_log_prob: Tensor | None  # of the method's own choices, when they were made
    target: Tensor | None = None  # if it is known before the update
    earned: Tensor | None = None  # the discounted reward of each episode so far; the replay buffer does not keep it

    def select(self, copies: Tensor) -> "Segment":
        return map_tensors(lambda whole: whole.index_select(1, copies), self)

    def frames(self) -> tuple[Observation, Tensor]:
        """Each frame's observation and elapsed time."""
        return concatenate([(self.inputs.observation, self.elapsed), (self.ends.observation, self.ends.elapsed)])

    def finite(self) -> Tensor:
        """For each copy, whether it is free of NaN and infinity. Positions are left out: NaN marks a missing one."""
        seen = [(it.features, it.state) for it in (self.inputs.observation, self.ends.observation)]
        numbers = tensors_of((seen, self.first_hidden, self.ends.memory, self.samples, self.reward))
        sums = [it.sum([0, *range(2, it.dim())]) for it in numbers if it.is_floating_point() and it.numel()]
        return torch.stack(sums).sum(0).abs() < torch.inf

    def returns(self, values: Tensor, reward_unit: Tensor, gamma: Tensor, td_lambda: Tensor) -> Tensor:
        """Each step's target, from each frame's value."""
        next_value = torch.where(self.first_truncation, values[-1], values[1 : len(self.reward) + 1])
        return lambda_returns(self.reward / reward_unit, next_value, self.terminated, self.goes_on, gamma, td_lambda)


def replay(actor: Actor, segment: Segment) -> Outputs:
    return actor.replay(segment.inputs, map_tensors(lambda hidden: hidden[0], segment.first_hidden))


@torch.no_grad()
def at_all_frames(actor: Actor, segment: Segment, outputs: Outputs | None = None) -> list[Tensor]:
    """What each class's head gives. `outputs` are the steps', if they are at hand."""
    observation, memory, _ = map_tensors(lambda ends: ends.flatten(0, 1), segment.ends)
    at_ends = [it[0].unflatten(0, segment.ends.elapsed.shape) for it in actor.peek(observation, memory).distributions]
    return concatenate([(outputs or replay(actor, segment)).distributions, at_ends])


def as_team(rollout: Rollout, members: Tensor) -> Rollout:
    """Each side earns the sum of its agents' rewards over their number, until the episode ends, whoever dies."""
    reward = side_sums(rollout.reward * rollout.active, members) / side_sums(torch.ones_like(members[0]), members)
    done = (torch.cat([rollout.elapsed[1:], rollout.after.elapsed[None]]) == 0)[..., None]
    truncated = done & (side_sums(rollout.truncated.float(), members) > 0)
    return rollout._replace(reward=reward, terminated=done & ~truncated, truncated=truncated)


def segment_of(rollout: Rollout, actor: Actor) -> Segment:
    """It has room for one cut before its last step. Later ones get no target, and end the returns before them."""
    truncated, never = rollout.truncated, torch.zeros_like(rollout.truncated[:1])
    inner_truncations = torch.cat([truncated[:-1], never])
    truncations_so_far = inner_truncations.any(-1).cumsum(0)
    first_truncation = inner_truncations & (truncations_so_far == 1)[..., None]
    has_target = ~inner_truncations | first_truncation

    def last_end(final: Tensor, after: Tensor) -> Tensor:
        return torch.where(truncated[-1].any(-1).view(-1, *[1] * (final.dim() - 1)), final, after)

    finals = [_kept(situation, actor) for situation in rollout.finals]
    ends = [map_tensors(last_end, finals[-1], _kept(rollout.after, actor))]
    if rollout.max_truncations != 0 and len(truncated) > 1:
        steps, envs = truncations_so_far.shape
        rows = (truncations_so_far == 0).sum(0).clamp(max=steps - 1) * envs + torch.arange(
            envs, device=truncated.device
        )
        ends.append(map_tensors(itemgetter(rows), concatenate(finals)))
    ends = [end._replace(observation=actor.rules.with_neighbors(end.observation)) for end in ends]
    return Segment(
        rollout.inputs,
        map_tensors(lambda hidden: hidden[None], actor.worth_keeping(rollout.first_hidden)),
        rollout.samples,
        rollout.elapsed,
        rollout.active * has_target,
        rollout.reward,
        rollout.terminated,
        first_truncation,
        ~truncated & torch.cat([has_target[1:], never]),
        map_tensors(lambda *by_end: torch.stack(by_end), *ends),
        rollout.outputs.extras.log_prob,
    )


def _kept(situation: Situation, actor: Actor) -> Situation:
    return situation._replace(memory=situation.memory._replace(hidden=actor.worth_keeping(situation.memory.hidden)))
