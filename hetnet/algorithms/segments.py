"""`Segment`: what an algorithm that learns action values keeps of a rollout.

Its *frames* are the observations that need a value: one for each step, and then its *ends*. The first end follows the
last step. The second, if there is one, is the final observation of the first truncation.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.algorithms.returns import lambda_returns
from hetnet.networks.actor import Actor, Inputs, Outputs
from hetnet.networks.critics.team_view import side_sums
from hetnet.rollouts.rollout import Rollout, Situation, final_at_truncation
from hetnet_envs.interface import Observation
from hetnet_envs.support.records import concatenate, map_tensors, tensors_of


class Segment(NamedTuple):
    """Environments are on axis 1. Where a side learns one value, rewards and episode ends are the side's."""

    inputs: Inputs
    first_hidden: Any  # [1, envs, ...]
    samples: list[Tensor]
    elapsed: Tensor
    active: Tensor  # 1 where an agent acted, and the step has a target
    reward: Tensor
    terminated: Tensor
    first_truncation: Tensor  # true where the next value is that of the second end
    goes_on: Tensor  # the next step continues this one's return
    ends: Situation  # [1 or 2, envs, ...]
    choice_log_prob: Tensor | None  # of the method's own choices, when they were made
    target: Tensor | None = None  # if it is known before the update
    earned: Tensor | None = None  # the discounted reward of each episode so far; the replay buffer does not keep it

    def frames(self) -> tuple[Observation, Tensor]:
        """Each frame's observation and elapsed time."""
        return concatenate([(self.inputs.observation, self.elapsed), (self.ends.observation, self.ends.elapsed)])

    def finite(self) -> Tensor:
        """For each environment, whether it is free of NaN and infinity. Not positions: NaN marks a missing one."""
        seen = [(frame.features, frame.state) for frame in (self.inputs.observation, self.ends.observation)]
        numbers = tensors_of((seen, self.first_hidden, self.ends.memory, self.samples, self.reward))
        floats = [tensor for tensor in numbers if tensor.is_floating_point() and tensor.numel()]
        sums = [tensor.sum([0, *range(2, tensor.dim())]) for tensor in floats]
        return torch.stack(sums).sum(0).abs() < torch.inf

    def returns(self, values: Tensor, reward_unit: Tensor, gamma: Tensor, td_lambda: Tensor) -> Tensor:
        """Each step's target, from each frame's value."""
        next_value = torch.where(self.first_truncation, values[-1], values[1 : len(self.reward) + 1])
        return lambda_returns(self.reward / reward_unit, next_value, self.terminated, self.goes_on, gamma, td_lambda)


def recompute(actor: Actor, segment: Segment) -> Outputs:
    return actor.replay(segment.inputs, map_tensors(lambda hidden: hidden[0], segment.first_hidden))


@torch.no_grad()
def at_all_frames(actor: Actor, segment: Segment, outputs: Outputs | None = None) -> list[Tensor]:
    """Each class's head outputs at every frame. Pass the steps' `outputs` to save recomputing them."""
    observation, memory, _ = map_tensors(lambda ends: ends.flatten(0, 1), segment.ends)
    flat_ends = actor.peek(observation, memory).distributions
    at_ends = [flat[0].unflatten(0, segment.ends.elapsed.shape) for flat in flat_ends]
    return concatenate([(outputs or recompute(actor, segment)).distributions, at_ends])


def as_team(rollout: Rollout, members: Tensor) -> Rollout:
    """The rollout with each side's mean reward, and with ends only where the whole episode ends."""
    reward = side_sums(rollout.reward * rollout.active, members) / side_sums(torch.ones_like(members[0]), members)
    done = (torch.cat([rollout.elapsed[1:], rollout.after.elapsed[None]]) == 0)[..., None]
    truncated = done & (side_sums(rollout.truncated.float(), members) > 0)
    return rollout._replace(reward=reward, terminated=done & ~truncated, truncated=truncated)


def segment_of(rollout: Rollout, actor: Actor) -> Segment:
    """Before the last step, each environment keeps one truncation's final observation. Later ones get no target."""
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
        ends.append(final_at_truncation(concatenate(finals), truncations_so_far, 1))
    ends = [end._replace(observation=actor.rules.with_neighbors(end.observation)) for end in ends]
    return Segment(
        rollout.inputs,
        map_tensors(lambda hidden: hidden[None], actor.without_unread_memory(rollout.first_hidden)),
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
    return situation._replace(
        memory=situation.memory._replace(hidden=actor.without_unread_memory(situation.memory.hidden))
    )
