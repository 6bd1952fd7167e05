"""`Rollout`: a fixed number of steps from every environment, as reward terms and algorithms get it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.networks.actor import Inputs, Memory, Outputs
from hetnet_envs.interface import Observation
from hetnet_envs.support.records import map_tensors


class Situation(NamedTuple):
    """What is needed to act or to compute a value at one step, in every environment."""

    observation: Observation
    memory: Memory
    elapsed: Tensor  # [envs]: the steps that the episode has had


class Rollout(NamedTuple):
    """Tensors are `[time, envs, agents, ...]` unless noted."""

    inputs: Inputs
    first_hidden: Any  # [envs, agents, memory_size]
    outputs: Outputs
    samples: list[Tensor]  # each class's actions
    elapsed: Tensor  # [time, envs]
    active: Tensor  # 1 where an agent acted
    reward: Tensor  # the environment's, as the reward terms so far have changed it
    terminated: Tensor
    truncated: Tensor
    bits: Tensor  # that each agent sent
    finals: list[Situation]  # for each step, the situation after it, before any reset
    max_truncations: int | None  # the most steps of one environment that can have truncated an agent, if it is known
    after: Situation  # where the next rollout starts
    chose_within_step: bool  # the method made random choices, such as gates, that shaped the same step's features
    costs: Tensor | None = None  # [time, envs, constraints]: what the step has added to each bounded metric
    shaping: Tensor | None = None  # as in `Transition`

    @property
    def observation(self) -> Observation:
        """What the agents saw before each step."""
        return self.inputs.observation

    @property
    def next_observation(self) -> Observation:
        """What each step led to. At an episode's end that is its final observation, and not the next one's first."""
        return map_tensors(lambda *by_step: torch.stack(by_step), *(final.observation for final in self.finals))


def final_at_truncation(finals: Situation, truncations_so_far: Tensor, nth: int) -> Situation:
    """From the concatenated `finals`, each environment's at its `nth` truncation, or its last if it has fewer."""
    steps, envs = truncations_so_far.shape
    step = (truncations_so_far < nth).sum(0).clamp(max=steps - 1)
    rows = step * envs + torch.arange(envs, device=step.device)
    return map_tensors(lambda by_row: by_row[rows], finals)
