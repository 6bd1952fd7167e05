"""Playing a fixed number of steps in every copy. Episodes and memory carry on from one rollout to the next."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.learning.returns import discounted_so_far
from hetnet.learning.tally import EpisodeTally, step_traffic
from hetnet.policies.network import Inputs, Memory, Outputs, TeamNetwork
from hetnet_envs.interface import Observation, TeamEnv
from hetnet_envs.support.records import concatenate, map_tensors, refill, tensors_of


class Rollout(NamedTuple):
    """Tensors are `[time, envs, agents, ...]` unless noted."""

    inputs: Inputs
    first_hidden: Tensor  # [envs, agents, memory_size]
    outputs: Outputs
    samples: list[Tensor]
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    earned: Tensor  # the discounted reward of each life so far
    cut_off: Tensor  # [cuts, 2]: each (time, copy) at which some agent was truncated
    beyond: tuple[Observation, Memory]  # [envs + cuts, ...]: where each copy stands now, then where each cut was made
    stat: dict[str, float]


class Player:
    def __init__(self, env: TeamEnv, network: TeamNetwork, device: torch.device, gamma: float) -> None:
        self.env, self.network, self.device, self.gamma = env, network, device, gamma

    def reset(self, seed: int) -> None:
        self.observation = self.env.reset(seed)
        self.memory = self.network.initial_memory(self.env.num_envs)
        self.tally = EpisodeTally(self.env, self.device)
        self.earned = torch.zeros_like(self.observation.new_life, dtype=torch.float32)

    def play(self, steps: int) -> Rollout:
        """With gradients enabled, the rollout's outputs keep their graph."""
        first_hidden = self.memory.hidden
        records, finals, ended, traffic = [], {}, [], []
        for time in range(steps):
            decision = self.network.act(self.observation, self.memory)
            transition = self.env.step(decision.actions)
            outcome = [own[None] for own in (transition.reward, transition.terminated, transition.truncated)]
            records.append((decision.inputs, decision.outputs, decision.samples, outcome))
            if transition.final is not None:
                finals[time] = transition.final, decision.memory
            ended.append(transition.done.double() @ self.tally.add(transition))
            traffic.append(step_traffic(decision.channel.traffic(), self.observation))
            self.observation, self.memory = transition.observation, decision.memory
        # Without nan_to_num one bad step would stay in the memory for good: clearing it multiplies by 0.
        self.memory = map_tensors(lambda own: own.detach().nan_to_num(0, 0, 0), self.memory)
        inputs, outputs, samples, (reward, terminated, truncated) = concatenate(records)
        earned, self.earned = discounted_so_far(reward, terminated | truncated, self.earned, self.gamma)
        cut_off = truncated.any(-1).nonzero()
        stat = self.tally.sums(torch.stack(ended).sum(0), torch.cat(traffic).sum(0))
        beyond = self._beyond(cut_off, finals)
        return Rollout(
            inputs, first_hidden, outputs, samples, reward, terminated, truncated, earned, cut_off, beyond, stat
        )

    @torch.no_grad()
    def _beyond(self, cut_off: Tensor, finals: dict[int, tuple[Observation, Memory]]) -> tuple[Observation, Memory]:
        parts = [(self.observation, self.memory)]
        times, sizes = cut_off[:, 0].unique_consecutive(return_counts=True)
        for time, copies in zip(times.tolist(), cut_off[:, 1].split(sizes.tolist()), strict=False):
            if time not in finals:
                raise RuntimeError(f"{type(self.env).__name__}.step truncated an agent but gave no `final` observation")
            parts.append(map_tensors(lambda own, rows=copies: own[rows], finals[time]))
        return concatenate(parts) if len(parts) > 1 else parts[0]

    def state_dict(self) -> dict[str, Any] | None:
        if (env := self.env.state_dict()) is None:
            return None
        return {"env": env, "tensors": tensors_of((self.observation, self.memory, self.earned, self.tally.running))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env.load_state_dict(state["env"])
        template = self.observation, self.memory, self.earned, self.tally.running
        self.observation, self.memory, self.earned, self.tally.running = refill(template, state["tensors"])
