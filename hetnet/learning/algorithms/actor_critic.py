"""What A2C and PPO share: a critic, generalized advantages, and the value and entropy terms of the loss."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.learning.algorithms.algorithm import Algorithm
from hetnet.learning.collector import Rollout
from hetnet.learning.losses import value_loss
from hetnet.learning.returns import (
    centred_on_return_to_go,
    discounted_so_far,
    generalized_advantages,
    mean_reward,
    time_baseline,
)
from hetnet.learning.updates import Update
from hetnet.learning.value_scale import ValueScale
from hetnet.policies.actor import Inputs, Outputs
from hetnet.policies.by_class import split
from hetnet.policies.normalizer import Measured
from hetnet_envs.support.records import map_tensors

# Of the returns' deviation. Once a task is solved, advantages are mostly noise, which must not be blown up to size 1.
LEAST_ADVANTAGE_SCALE = 0.1


class Scores(NamedTuple):
    """What the networks say of a stretch of steps. `[time, envs, agents]`"""

    log_prob: Tensor
    entropy: Tensor
    value: Tensor  # in the units of `ValueScale`
    losses: dict[str, Tensor]  # the method's own


class Batch(NamedTuple):
    """Every tensor has the copies on axis 1, so that a minibatch is a choice of copies."""

    inputs: Inputs
    first_hidden: Any  # [1, envs, agents, memory_size]
    samples: list[Tensor]
    elapsed: Tensor
    scores: Scores  # as of the rollout
    active: Tensor  # 1 where an agent acted
    advantage: Tensor
    returns: Tensor
    earned: Tensor  # the discounted reward of each life so far, which sets the scale of the returns

    def select(self, copies: Tensor) -> "Batch":
        return map_tensors(lambda whole: whole.index_select(1, copies), self)


class ActorCritic(Algorithm):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.critic = self.make_critic()
        self.reads_state = self.critic.reads_state
        self.value_scale = ValueScale(self.actor.team, shared=self.critic.value_of == "team")
        self._earned = torch.zeros(())

    def policy_loss(self, batch: Batch, scores: Scores) -> Tensor:
        raise NotImplementedError

    def score(self, batch: Batch) -> Scores:
        """The batch's actions and values under the present weights."""
        if self.keeps_graph:
            return batch.scores
        outputs = self.actor.replay(batch.inputs, map_tensors(lambda hidden: hidden[0], batch.first_hidden))
        return self._scores(outputs, batch)

    def losses(self, batch: Batch, scores: Scores) -> dict[str, Tensor]:
        return {
            "policy_loss": self.policy_loss(batch, scores),
            "value_loss": value_loss(scores.value, batch.returns),
            "entropy": scores.entropy,
            **scores.losses,
        }

    def update(self, batch: Batch) -> Update:
        settings, scores = self.settings, self.score(batch)
        final_entr = settings.entr if settings.entr_final is None else settings.entr_final
        entr = settings.entr + self.progress * (final_entr - settings.entr)
        drift = (scores.log_prob - batch.scores.log_prob).detach().square() / 2
        weights = {"value_loss": settings.value_coeff, "entropy": -entr}
        return Update(self.losses(batch, scores), batch.active, weights, {"approx_kl": drift})

    def prepare(self, rollout: Rollout) -> Batch:
        scores = self._scores(rollout.outputs, rollout)
        with torch.no_grad():
            reward = rollout.reward.clone()
            for group in {"agent": [], "class": self.actor.team.slices, "team": [slice(None)]}[self.critic.value_of]:
                reward[..., group] = mean_reward(reward[..., group], rollout.active[..., group])
            advantage, returns = self._advantages(rollout, reward, scores.value)
            new_life = rollout.inputs.observation.new_life
            earned = discounted_so_far(reward, new_life, self._earned.to(reward), self.settings.gamma)
            self._earned = earned[-1].nan_to_num(0, 0, 0)
            if self.settings.gamma == 1:
                advantage = advantage - time_baseline(advantage, rollout.active, rollout.elapsed)
                earned = centred_on_return_to_go(earned, reward, rollout.active, rollout.elapsed)
        first_hidden = map_tensors(lambda hidden: hidden[None], rollout.first_hidden)
        return Batch(
            rollout.inputs,
            first_hidden,
            rollout.samples,
            rollout.elapsed,
            scores,
            rollout.active,
            advantage,
            returns,
            earned,
        )

    def statistics(self, batch: Batch) -> Tensor:
        return torch.stack([self._moments(batch.advantage, batch.active), self._moments(batch.earned, batch.active)])

    def standardize(self, batch: Batch, statistics: Tensor) -> Batch:
        """Advantages get mean 0 and deviation 1 in each class, and returns the critic's units."""
        (count, total, squares), earned_moments = statistics
        mean = total / count.clamp(min=1)
        deviation = (squares / count.clamp(min=1) - mean.square()).clamp(min=0).sqrt()
        by_agent = torch.stack([mean, deviation]).repeat_interleave(torch.tensor(self.actor.team.counts), 1)
        shift, scale = by_agent.to(batch.advantage)
        # With this batch counted in, or the first large rewards of a run would meet a scale that has not seen any.
        return_mean, return_deviation = self.value_scale.units(earned_moments)
        advantage = (batch.advantage - shift) / scale.maximum(LEAST_ADVANTAGE_SCALE * return_deviation)
        return batch._replace(advantage=advantage, returns=(batch.returns - return_mean) / return_deviation)

    def measure(self, batch: Batch) -> Iterator[Measured]:
        return self.value_scale.measure(self._moments(batch.earned, batch.active))

    def worker_state(self) -> dict[str, Any]:
        return {"earned": self._earned}

    def load_worker_state(self, state: dict[str, Any]) -> None:
        self._earned = state["earned"]

    def _scores(self, outputs: Outputs, steps: Rollout | Batch) -> Scores:
        value = self.critic(outputs.features, steps.inputs.observation, steps.elapsed)
        return Scores(*self.actor.score(outputs, steps.samples), value, outputs.extras.losses)

    def _advantages(self, rollout: Rollout, reward: Tensor, scaled_value: Tensor) -> tuple[Tensor, Tensor]:
        """The advantages and the value targets, in the reward's units."""
        mean, deviation = self.value_scale.units()
        # Before any reward has been seen, the critic's outputs have no units, and must not leak into its targets.
        deviation = deviation * self.value_scale.known()
        value, envs = mean + deviation * scaled_value, reward.shape[1]
        observation, memory, elapsed = rollout.beyond
        features = self.actor.features(observation, memory) if self.critic.reads_features else []
        beyond = self.critic(features, map_tensors(lambda now: now[None], observation), elapsed[None])[0]
        beyond = mean + deviation * beyond
        next_value = torch.cat([value[1:], beyond[None, :envs]])
        cuts = tuple(rollout.cut_off.unbind(1))
        next_value[cuts] = torch.where(rollout.truncated[cuts], beyond[envs:], next_value[cuts])
        advantage = generalized_advantages(
            reward,
            value,
            next_value,
            rollout.terminated,
            rollout.truncated,
            self.settings.gamma,
            self.settings.gae_lambda,
        )
        returns = advantage + value
        if not (rollout.chose_within_step and self.critic.reads_features):
            return advantage, returns
        # This value has seen what the method chose, such as silence, and would cancel the credit for it.
        # One computed under fresh noise has not.
        fresh = self.actor.replay(rollout.inputs._replace(draws=None), rollout.first_hidden)
        baseline = self.critic(fresh.features, rollout.inputs.observation, rollout.elapsed)
        return returns - (mean + deviation * baseline), returns

    def _moments(self, values: Tensor, active: Tensor) -> Tensor:
        """`[3, classes]`: each class's count, sum and sum of squares."""
        values = values.double()
        by_agent = torch.stack([active, active * values, active * values.square()]).sum((1, 2))
        return torch.stack([members.sum(1) for members in split(by_agent, self.actor.team, 1)], 1)
