"""Playing a fixed number of steps in every environment. Episodes and memory carry on between rollouts."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.communication.interventions import Foreign
from hetnet.compiler import is_built_in, on_host
from hetnet.distributed.protocol import Stat
from hetnet.networks.actor import Actor
from hetnet.rollouts.episode_statistics import EpisodeStatistics, PendingEpisodes, step_traffic
from hetnet.rollouts.info_metrics import wanted_infos
from hetnet.rollouts.inner_task import inner_task
from hetnet.rollouts.partners import Partnered
from hetnet.rollouts.reward_terms import RewardTerms, mean_reward
from hetnet.rollouts.rollout import Rollout, Situation
from hetnet.settings.config import Config
from hetnet_envs.interface import TeamEnv, Transition, require_new_life_flags
from hetnet_envs.support.pulse import pulse
from hetnet_envs.support.records import concatenate, map_tensors, refill, tensors_of, where_rows
from hetnet_envs.tasks.task import Task

INFO_NAMES = "info_names"  # the key under which a stat has the names that have appeared in the infos
MEAN_REWARD_SIZE = "mean_reward_size"  # a metric that is 0 if the agents' rewards cancel
COST_SPREAD = "cost_spread/"  # with a constraint's name: the deviation of its cost from step to step
ROUNDING = 1e-5  # a cost that varies by less than this share of its size is constant


class Counts(NamedTuple):
    """What a rollout adds to the logs, still on its device."""

    episodes: Tensor  # [time, envs, columns]: an episode's totals at the step where it ended, and 0 elsewhere
    traffic: Tensor
    metrics: dict[str, Tensor]  # the method's and the reward terms': each one's sum and count


class Collector:
    def __init__(self, env: TeamEnv, actor: Actor, terms: RewardTerms, device: torch.device, settings: Config) -> None:
        self.env, self.actor, self.terms, self.device, self.settings = env, actor, terms, device, settings
        self.task = env if isinstance(env, Task) and env.recordable else None
        actor.rules.checks_positions = not is_built_in(inner_task(env))
        env.wants_infos, env.wants_final = wanted_infos(env, settings.reductions), bool(terms.users)
        self._has_restarted = inner_task(env) is not None  # a task's restarts need no check

    def reset(self, seed: int) -> None:
        self.observation = self.env.reset(seed)
        self.memory = self.actor.initial_memory(self.env.num_envs)
        self.episodes = EpisodeStatistics(self.env, self.device, self.settings.reductions)
        self.pending = PendingEpisodes(self.episodes)
        self._rollouts = self._episodes_ended = 0  # since this reset

    def stagger(self) -> None:
        """Before a rollout, restart some environments, so that episodes of one length do not all run in phase.

        After n rollouts it restarts one in n + 1, which leaves equal shares at each phase. It stops once about every
        environment has finished an episode. The last rollout has bootstrapped from the dropped episodes as usual.
        """
        settings, num_envs = self.settings, self.env.num_envs
        if not (settings.stagger and 0 < self._rollouts < settings.num_envs and self._episodes_ended < num_envs):
            return
        which = (torch.rand(num_envs) < 1 / (self._rollouts + 1)).to(self.device) & (self.episodes.elapsed() > 0)
        if which.any() and (starts := self.env.drop_episodes(which)) is not None:
            self.observation = where_rows(which, starts, self.observation)
            self.episodes.drop(which)

    def collect_rollout(self, steps: int) -> tuple[Rollout, Counts]:
        """With gradients enabled, the rollout's outputs keep their graph."""
        settings, first_hidden, chose_within_step = self.settings, self.memory.hidden, False
        played, finals, ended, traffic = [], [], [], []
        for step in range(steps):
            if settings.detach_gap and step % settings.detach_gap == 0:
                self.memory = map_tensors(Tensor.detach, self.memory)
            foreign = self._hear_partners()
            decision, elapsed = self.actor.act(self.observation, self.memory, foreign=foreign), self.episodes.elapsed()
            actions, record = decision.actions, decision.record
            transition, row, costs = self._step(actions) if self.task else on_host(self._step_outside, actions)
            pulse()
            bits = record.traffic.bits.expand_as(transition.reward)
            outcome = (
                elapsed,
                transition.reward,
                transition.terminated,
                transition.truncated,
                bits,
                costs,
                transition.shaping,
            )
            played.append(
                (decision.inputs, decision.outputs, decision.samples, map_tensors(lambda now: now[None], outcome))
            )
            finals.append(Situation(transition.final or transition.observation, decision.memory, elapsed + 1))
            ended.append(self.episodes.add_step(row, transition.done).masked_fill(~transition.done[:, None], 0))
            traffic.append(step_traffic(record.traffic, self.observation))
            chose_within_step |= record.chose_within_step
            self.observation, self.memory = transition.observation, decision.memory
        # Without nan_to_num one bad step would stay in the memory for good: clearing it multiplies by 0.
        self.memory = map_tensors(lambda part: part.detach().nan_to_num(0, 0, 0), self.memory)
        inputs, outputs, samples, (elapsed, reward, terminated, truncated, bits, costs, shaping) = concatenate(played)
        active = torch.ones_like(reward) if inputs.observation.active is None else inputs.observation.active.float()
        active = active if inputs.observation.partnered is None else active * ~inputs.observation.partnered
        timed = inner_task(self.env) if reward.is_cuda else self.task  # counting truncations would wait for a GPU
        max_truncations = math.ceil(steps / timed.max_steps) if timed else None
        if settings.ends_at_time_limit:
            terminated, truncated, max_truncations = terminated | truncated, torch.zeros_like(truncated), 0
        rollout = Rollout(
            inputs,
            first_hidden,
            outputs,
            samples,
            elapsed,
            active,
            reward,
            terminated,
            truncated,
            bits,
            finals,
            max_truncations,
            Situation(self.observation, self.memory, self.episodes.elapsed()),
            chose_within_step,
            costs,
            shaping,
        )
        metrics = {
            name: (torch.stack([total, outputs.extras.metric_counts[name]]) * active).sum((1, 2, 3))
            for name, total in outputs.extras.figures.items()
        }
        sizes = {"reward_size": reward.abs(), MEAN_REWARD_SIZE: mean_reward(reward, active).abs()}
        with torch.no_grad():
            rollout, added = self.terms(rollout)
        by_step = {"reward_per_step": reward, **sizes, **{f"reward_from_{name}": added[name] for name in added}}
        metrics |= {name: torch.stack([(values * active).sum(), active.sum()]) for name, values in by_step.items()}
        for (name, bound), cost in zip(settings.bounds.items(), () if costs is None else costs.unbind(-1), strict=True):
            spread, rounding = cost.std(correction=0), ROUNDING * (cost.abs().amax() + abs(bound.most))
            metrics[COST_SPREAD + name] = torch.stack([spread * (spread > rounding), cost.new_ones(())])
        return rollout, Counts(torch.stack(ended), torch.cat(traffic).sum(0), metrics)

    def count(self, counts: Counts) -> Stat:
        """Turn a rollout's counts into its stat, and add its finished episodes to `pending`. Call it only once."""
        self.pending.add(counts.episodes)
        stat: Stat = self.episodes.sums(counts.episodes.sum((0, 1)), counts.traffic)
        self._rollouts, self._episodes_ended = self._rollouts + 1, self._episodes_ended + int(stat["episodes"])
        pairs = {name: pair.tolist() for name, pair in counts.metrics.items()}
        stat["figures"] = {name: {"sum": total, "count": count} for name, (total, count) in pairs.items()}
        if self.settings.reductions:
            stat[INFO_NAMES] = dict.fromkeys(self.episodes.infos.seen, 1)
        return stat

    def _hear_partners(self) -> list[Foreign] | None:
        if not (isinstance(self.env, Partnered) and self.actor.communicates):
            return None
        return self.env.exchange(self.actor, self.memory)

    def _step(self, actions: list[Tensor]) -> tuple[Transition, Tensor, Tensor | None]:
        """The transition, its row of the episode statistics, and its costs under the constraints."""
        transition, bounds = self.env.step(actions), self.settings.bounds
        infos, costs = self.episodes.infos.add_with_costs(transition, bounds) if bounds else (None, None)
        return transition, self.episodes.step_row(transition, infos), costs

    def _step_outside(self, actions: list[Tensor]) -> tuple[Transition, Tensor, Tensor | None]:
        """Step an environment that cannot be recorded. Returns the same fields at every step, as a program needs."""
        transition, row, costs = self._step([chosen.clone() for chosen in actions])
        observation, final = transition.observation, transition.final
        if not self._has_restarted and transition.done.any():
            require_new_life_flags(transition)
            self._has_restarted = True
        if final is None and not self.settings.ends_at_time_limit and transition.truncated.any():
            raise RuntimeError(f"{type(self.env).__name__}.step truncated an agent but gave no `final` observation")
        final = observation if final is None else map_tensors(lambda _, last: last, observation, final)
        return Transition(*transition[:5], final, shaping=transition.shaping), row, costs

    @property
    def carried(self) -> tuple[Any, ...]:
        """The tensors that one rollout leaves to the next."""
        return self.observation, self.memory, self.episodes.running, self.task and (self.task.world, self.task.steps)

    @carried.setter
    def carried(self, tensors: tuple[Any, ...]) -> None:
        self.observation, self.memory, self.episodes.running, of_task = tensors
        if self.task:
            self.task.world, self.task.steps = of_task

    def state_dict(self) -> dict[str, Any] | None:
        if (env := self.env.state_dict()) is None:
            return None
        tensors = tensors_of((self.observation, self.memory, self.episodes.running))
        infos = {"columns": self.episodes.infos.describe(), "running": self.episodes.infos.running}
        counts = [self._rollouts, self._episodes_ended]
        return {"env": env, "tensors": tensors, "unsettled": self.pending.by_age, "infos": infos, "counts": counts}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Restore the episodes under way. Returns False, and changes nothing, if they do not fit these settings."""
        template = self.observation, self.memory, self.episodes.running
        if [tensor.shape for tensor in tensors_of(template)] != [tensor.shape for tensor in state["tensors"]]:
            return False  # they were played with other channel settings
        infos = state.get("infos", {"columns": [], "running": self.episodes.infos.running})
        if infos["columns"] != self.episodes.infos.describe():
            return False  # their info metrics would lack the steps so far
        self.episodes.infos.running.copy_(infos["running"])
        self.env.load_state_dict(state["env"])
        self.observation, self.memory, self.episodes.running = refill(template, state["tensors"])
        self.pending.by_age = state["unsettled"].to(self.device)
        self._rollouts, self._episodes_ended = state.get("counts", (0, self.env.num_envs))
        return True
