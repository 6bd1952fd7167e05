"""Playing a fixed number of steps in every copy. Episodes and memory carry on from one rollout to the next."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.learning.returns import mix_rewards
from hetnet.learning.tally import EpisodeTally, Unsettled, step_traffic
from hetnet.parallel.protocol import Stat
from hetnet.policies.actor import Actor, Inputs, Memory, Outputs
from hetnet.policies.channel.extras import Extras
from hetnet.settings.groups import LearningSettings
from hetnet_envs.interface import Observation, TeamEnv
from hetnet_envs.support.pulse import pulse
from hetnet_envs.support.records import concatenate, map_tensors, refill, tensors_of


class Situation(NamedTuple):
    """Where some copies stand, ahead of a step."""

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
    reward: Tensor  # to learn from: less the cost of messages, and mixed within the team
    terminated: Tensor
    truncated: Tensor
    cut_off: Tensor  # [cuts, 2]: each (time, copy) at which some agent was truncated
    beyond: Situation  # [envs + cuts, ...]: where each copy stands now, then where each cut was made
    chose_within_step: bool  # choices of the method's own have shaped the features of their step


class Collector:
    def __init__(self, env: TeamEnv, actor: Actor, device: torch.device, settings: LearningSettings) -> None:
        self.env, self.actor, self.device, self.settings = env, actor, device, settings

    def reset(self, seed: int) -> None:
        self.observation = self.env.reset(seed)
        self.memory = self.actor.initial_memory(self.env.num_envs)
        self.tally = EpisodeTally(self.env, self.device)
        self.unsettled = Unsettled(self.tally)

    def collect_rollout(self, steps: int) -> tuple[Rollout, Stat]:
        """With gradients enabled, the rollout's outputs keep their graph."""
        settings, first_hidden, chose_within_step = self.settings, self.memory.hidden, False
        records, finals, ended, traffic = [], {}, [], []
        for time in range(steps):
            decision, elapsed = self.actor.act(self.observation, self.memory), self.tally.elapsed()
            transition, account = self.env.step(decision.actions), decision.account
            pulse()
            reward = (
                transition.reward - settings.comm_cost * account.traffic.bits
                if settings.comm_cost
                else transition.reward
            )
            outcome = [now[None] for now in (elapsed, reward, transition.terminated, transition.truncated)]
            records.append((decision.inputs, decision.outputs, decision.samples, outcome))
            if transition.final is not None:
                finals[time] = Situation(transition.final, decision.memory, elapsed + 1)
            ended.append(self.tally.add(transition) * transition.done[:, None])
            traffic.append(step_traffic(account.traffic, self.observation))
            chose_within_step |= account.chose_within_step
            self.observation, self.memory = transition.observation, decision.memory
        # Without nan_to_num one bad step would stay in the memory for good: clearing it multiplies by 0.
        self.memory = map_tensors(lambda part: part.detach().nan_to_num(0, 0, 0), self.memory)
        inputs, outputs, samples, (elapsed, reward, terminated, truncated) = concatenate(records)
        active = torch.ones_like(reward) if inputs.observation.active is None else inputs.observation.active.float()
        reward = mix_rewards(reward, active, settings.mean_ratio, settings.worst_ratio)
        if settings.gamma == 1:  # with no discount, a return that ran on past the time limit would have no end
            terminated, truncated = terminated | truncated, torch.zeros_like(truncated)
        cut_off = truncated.any(-1).nonzero()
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
            cut_off,
            self._beyond(cut_off, finals),
            chose_within_step,
        )
        episodes = torch.stack(ended)
        self.unsettled.add(episodes)
        stat = self.tally.sums(episodes.sum((0, 1)), torch.cat(traffic).sum(0))
        return rollout, {**stat, "figures": _figure_sums(outputs.extras, active)}

    @torch.no_grad()
    def _beyond(self, cut_off: Tensor, finals: dict[int, Situation]) -> Situation:
        parts = [Situation(self.observation, self.memory, self.tally.elapsed())]
        times, sizes = cut_off[:, 0].unique_consecutive(return_counts=True)
        for time, copies in zip(times.tolist(), cut_off[:, 1].split(sizes.tolist()), strict=False):
            if time not in finals:
                raise RuntimeError(f"{type(self.env).__name__}.step truncated an agent but gave no `final` observation")
            parts.append(map_tensors(lambda whole, rows=copies: whole[rows], finals[time]))
        return concatenate(parts) if len(parts) > 1 else parts[0]

    def state_dict(self) -> dict[str, Any] | None:
        if (env := self.env.state_dict()) is None:
            return None
        tensors = tensors_of((self.observation, self.memory, self.tally.running))
        return {"env": env, "tensors": tensors, "unsettled": self.unsettled.by_age}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env.load_state_dict(state["env"])
        template = self.observation, self.memory, self.tally.running
        self.observation, self.memory, self.tally.running = refill(template, state["tensors"])
        self.unsettled.by_age = state["unsettled"].to(self.device)


def _figure_sums(extras: Extras, active: Tensor) -> Stat:
    return {
        name: {"sum": float((total * active).sum()), "count": float((extras.figure_counts[name] * active).sum())}
        for name, total in extras.figures.items()
    }
