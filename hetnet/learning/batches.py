"""From a rollout to what the losses need: advantages and value targets."""

from typing import NamedTuple

import torch
from torch import Tensor

from hetnet.learning.collector import Rollout
from hetnet.learning.returns import generalized_advantages, mean_reward, mix_rewards
from hetnet.policies.network import Inputs, TeamNetwork
from hetnet.settings.groups import LearningSettings


class Scores(NamedTuple):
    """What the network says of a stretch of steps. `[time, envs, agents]`"""

    log_prob: Tensor
    entropy: Tensor
    value: Tensor  # normalized


class Batch(NamedTuple):
    """Every tensor has the copies on axis 1, so that a minibatch is a choice of copies."""

    inputs: Inputs
    first_hidden: Tensor  # [1, envs, agents, memory_size]
    samples: list[Tensor]
    scores: Scores  # as of the rollout; under A2C they keep their graph
    active: Tensor  # 1 where an agent acted
    advantage: Tensor
    returns: Tensor
    earned: Tensor  # what sets the scale of the returns


def prepare(rollout: Rollout, network: TeamNetwork, settings: LearningSettings) -> Batch:
    observation, critic = rollout.inputs.observation, network.critic
    scores = Scores(*network.score(rollout.outputs, rollout.samples), critic(rollout.outputs.features, observation))
    with torch.no_grad():
        active = torch.ones_like(rollout.reward) if observation.active is None else observation.active.float()
        reward = mix_rewards(rollout.reward, active, settings.mean_ratio, settings.worst_ratio)
        for group in critic.groups():
            reward[..., group] = mean_reward(reward[..., group], active[..., group])

        mean, deviation = critic.units()
        value = mean + deviation * scores.value
        value_beyond = mean + deviation * network.foresee(*rollout.beyond)
        envs = value.shape[1]
        next_value = torch.cat([value[1:], value_beyond[None, :envs]])
        cuts = tuple(rollout.cut_off.unbind(1))
        next_value[cuts] = torch.where(rollout.truncated[cuts], value_beyond[envs:], next_value[cuts])

        advantage = generalized_advantages(
            reward, value, next_value, rollout.terminated, rollout.truncated, settings.gamma, settings.gae_lambda
        )
    return Batch(
        rollout.inputs,
        rollout.first_hidden[None],
        rollout.samples,
        scores,
        active,
        advantage,
        advantage + value,
        rollout.earned,
    )
