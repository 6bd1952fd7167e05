"""What A2C and PPO share: a critic, generalized advantages, and the value and entropy terms of the loss."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hetnet.algorithms.algorithm import ReturnTracking
from hetnet.algorithms.losses import value_loss
from hetnet.algorithms.returns import centred_on_return_to_go, generalized_advantages, time_baseline, variance
from hetnet.algorithms.updates import Update
from hetnet.compiler import on_host
from hetnet.layers.by_class import ByClass, by_agent, join, split
from hetnet.layers.normalizer import Measured, Normalizer
from hetnet.networks.actor import Inputs, Outputs
from hetnet.networks.heads import ActionHead
from hetnet.rollouts.reward_terms import mean_reward, within_sides
from hetnet.rollouts.rollout import Rollout, Situation, final_at_truncation
from hetnet.settings.config import Config
from hetnet.system.devices import send_to
from hetnet_envs.support.records import concatenate, map_tensors
from hetnet_envs.team import Team

# A share of the returns' deviation. On a solved task advantages are mostly noise, which must not be scaled up to 1.
LEAST_ADVANTAGE_SCALE = 0.1
# All samples around a mean that is far beyond a bound are clipped alike, so the reward cannot draw it back.
BOUNDS_WEIGHT = 0.1


class Scores(NamedTuple):
    """The networks' outputs for a batch's observations and actions, each `[time, envs, agents]`."""

    log_prob: Tensor
    entropy: Tensor
    value: Tensor  # in the units of `ValueScale`
    losses: dict[str, Tensor]  # the communication method's auxiliary losses


class Batch(NamedTuple):
    """A rollout with its advantages and returns. Every tensor has the environments on axis 1."""

    inputs: Inputs
    first_hidden: Any  # [1, envs, agents, memory_size]
    samples: list[Tensor]
    elapsed: Tensor
    scores: Scores  # under the weights that collected the rollout
    active: Tensor  # 1 where an agent acted
    advantage: Tensor
    returns: Tensor
    earned: Tensor  # each agent's discounted reward so far in its episode, which sets the scale of the returns


class ValueScale(nn.Module):
    """A critic's units, for each class or with `shared` for the team: a return is mean + deviation * value."""

    def __init__(self, team: Team, shared: bool) -> None:
        super().__init__()
        self.team, self.shared = team, shared
        if shared:
            self.scale = Normalizer([True])
        else:
            self.scales = ByClass(team, lambda _: Normalizer([True]))

    def measure(self, moments: Tensor) -> Iterator[Measured]:
        """Pair each normalizer with its part of `moments`: `[3, classes]` counts, sums and sums of squares."""
        if self.shared:
            return iter([(self.scale, moments.sum(1, keepdim=True))])
        return zip(self.scales, moments.split(1, 1), strict=True)

    def units(self, added: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each agent's mean and deviation; with `added`, as they will be once those moments are counted in."""
        if added is None:
            added = torch.zeros(3, len(self.team.classes), device=next(self.buffers()).device)
        pairs = [scale.statistics(scale.sums + more.to(scale.sums)) for scale, more in self.measure(added)]
        counts = [len(self.team.agents)] if self.shared else self.team.counts
        by_agent = [torch.stack(pair).expand(2, count) for pair, count in zip(pairs, counts, strict=True)]
        mean, deviation = torch.cat(by_agent, 1).float()
        return mean, deviation

    def known(self) -> Tensor:
        """For each agent, whether any of its rewards have been counted."""
        scales = [self.scale] * len(self.team.classes) if self.shared else self.scales
        counted = [scale.sums[0].expand(count) for scale, count in zip(scales, self.team.counts, strict=True)]
        return torch.cat(counted) > 0


class ActorCritic(ReturnTracking):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.critic = self.make_critic()
        self.reads_state = self.critic.reads_state
        team = self.actor.team
        self.value_scale = ValueScale(team, shared=self.critic.value_of == "team" and len(team.sides) < 2)
        self._has_gaussians = self.actor.parts.head is ActionHead and team.has_box_actions

    @classmethod
    def refusal(cls, team: Team, settings: Config) -> str | None:
        if settings.replay_steps:
            return "learns from fresh rollouts alone, so replay_steps must be 0; for replay, use --algo qmix or masac"
        return None

    def policy_loss(self, batch: Batch, scores: Scores) -> Tensor:
        raise NotImplementedError

    def score(self, batch: Batch) -> Scores:
        """Recompute the batch's log-probabilities, entropies and values with the present weights."""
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
        scores = self.score(batch)
        log_ratio = (scores.log_prob - batch.scores.log_prob).detach()
        weights = {"value_loss": self.scalars["value_coeff"], "entropy": -self.scalars["entr"]}
        return Update(self.losses(batch, scores), batch.active, weights, self.drift_metrics(log_ratio))

    def drift_metrics(self, log_ratio: Tensor) -> dict[str, Tensor]:
        """Metrics of how far the policy has moved since the rollout."""
        return {"approx_kl": log_ratio.square() / 2}

    def prepare(self, rollout: Rollout) -> Batch:
        scores = self._scores(rollout.outputs, rollout)
        with torch.no_grad():
            reward, team = rollout.reward.clone(), self.actor.team
            for group in {"agent": [], "class": team.slices, "team": [slice(None)]}[self.critic.value_of]:
                shared = reward[..., group], rollout.active[..., group], team.side_numbers[group]
                reward[..., group] = within_sides(mean_reward, *shared)
            advantage, returns = self._advantages(rollout, reward, scores.value)
            earned = self._earned_so_far(reward, rollout.inputs.observation.new_life)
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
        """Normalize the advantages within each class, and convert the returns to the critic's units."""
        (count, total, squares), earned_moments = send_to(batch.advantage.device, statistics)
        mean = total / count.clamp(min=1)
        deviation = (squares / count.clamp(min=1) - mean.square()).clamp(min=0).sqrt()
        shift, scale = by_agent(torch.stack([mean, deviation]), self.actor.team).to(batch.advantage)
        # With this batch counted in, or the first large rewards of a run would meet a scale that has not seen any.
        return_mean, return_deviation = self.value_scale.units(earned_moments)
        advantage = (batch.advantage - shift) / scale.maximum(LEAST_ADVANTAGE_SCALE * return_deviation)
        return batch._replace(advantage=advantage, returns=(batch.returns - return_mean) / return_deviation)

    def measure(self, batch: Batch) -> Iterator[Measured]:
        return self.value_scale.measure(self._moments(batch.earned, batch.active))

    def batch_metrics(self, batch: Batch) -> dict[str, Tensor]:
        unexplained, total = (variance(values, batch.active) for values in (batch.advantage, batch.returns))
        metrics = {"explained_variance": (1 - unexplained / total.clamp(min=1e-30)).clamp(min=-1)}
        if self._has_gaussians:
            numbers = by_agent(torch.stack([head.bounded.sum() for head in self.actor.heads]), self.actor.team)
            saturated = self._over_bounds(batch.samples, lambda distance: (distance > 0).float())
            metrics["saturated_share"] = (saturated * batch.active).sum() / (numbers * batch.active).sum().clamp(min=1)
        return metrics

    def _scores(self, outputs: Outputs, steps: Rollout | Batch) -> Scores:
        value = self.critic(outputs.features, steps.inputs.observation, steps.elapsed)
        losses = outputs.extras.losses
        if self._has_gaussians and not self.settings.free_means:
            losses = losses | {"bounds_loss": BOUNDS_WEIGHT * self._over_bounds(outputs.distributions, Tensor.square)}
        return Scores(*self.actor.score(outputs, steps.samples), value, losses)

    def _over_bounds(self, by_class: list[Tensor], measure: Callable[[Tensor], Tensor]) -> Tensor:
        """For each agent, the sum over its Box numbers of `measure`(the distance beyond the bounds)."""
        pairs = zip(self.actor.heads, by_class, strict=True)
        return join([measure(head.overshoot(columns)).sum(-1) for head, columns in pairs])

    def _advantages(self, rollout: Rollout, reward: Tensor, scaled_value: Tensor) -> tuple[Tensor, Tensor]:
        """The advantages and the value targets, in the reward's units."""
        mean, deviation = self.value_scale.units()
        # Before any reward has been seen, the critic's outputs have no units, and must not leak into its targets.
        deviation = deviation * self.value_scale.known()
        next_value = torch.cat([scaled_value[1:], self._value(rollout.after)[None]])
        truncations = next_value, rollout.truncated, rollout.finals, rollout.max_truncations
        if rollout.max_truncations is None:  # counting them reads a tensor's values, which cannot be recorded
            next_value = on_host(self._bootstrap_truncations, *truncations)
        else:
            next_value = self._bootstrap_truncations(*truncations)
        value, next_value = mean + deviation * scaled_value, mean + deviation * next_value
        gamma, gae_lambda = self.scalars["gamma"], self.scalars["gae_lambda"]
        if (turn := rollout.observation.turn) is not None:  # a transition runs from one of an agent's turns to its next
            gae_lambda = torch.where(torch.cat([turn[1:], turn[:1]]), gae_lambda, 1)
        terminated, truncated = rollout.terminated, rollout.truncated
        advantage = generalized_advantages(reward, value, next_value, terminated, truncated, gamma, gae_lambda)
        returns = advantage + value
        if not (rollout.chose_within_step and self.critic.reads_features):
            return advantage, returns
        # This value has seen what the method chose, such as silence, and would cancel the credit for it.
        # One computed under fresh noise has not.
        fresh = self.actor.replay(rollout.inputs._replace(draws=None), rollout.first_hidden)
        baseline = self.critic(fresh.features, rollout.inputs.observation, rollout.elapsed)
        return returns - (mean + deviation * baseline), returns

    def _value(self, situation: Situation) -> Tensor:
        (_, memory, elapsed), observation = situation, self.actor.rules.with_neighbors(situation.observation)
        features = self.actor.features(observation, memory) if self.critic.reads_features else []
        values: Tensor = self.critic(features, map_tensors(lambda now: now[None], observation), elapsed[None])
        return values[0]

    @torch.no_grad()
    def _bootstrap_truncations(
        self, next_value: Tensor, truncated: Tensor, finals: list[Situation], most: int | None
    ) -> Tensor:
        """`next_value`, with the value of the final observation wherever an agent was truncated."""
        truncations_so_far = truncated.any(-1).cumsum(0)
        if not (most := int(truncations_so_far.max()) if most is None else most):
            return next_value
        all_finals = concatenate(finals)
        for nth in range(1, most + 1):  # one pass of the critic serves every environment's nth truncation
            value = self._value(final_at_truncation(all_finals, truncations_so_far, nth))
            next_value = torch.where(truncated & (truncations_so_far == nth)[..., None], value, next_value)
        return next_value

    def _moments(self, values: Tensor, active: Tensor) -> Tensor:
        """`[3, classes]`: each class's count, sum and sum of squares."""
        values = values.double()
        sums = torch.stack([active, active * values, active * values.square()]).sum((1, 2))
        return torch.stack([members.sum(1) for members in split(sums, self.actor.team, 1)], 1)
