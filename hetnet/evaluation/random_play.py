"""What uniformly random actions score: the reference beside which a run's curves are read."""

import math
import statistics
import time
from contextlib import suppress
from typing import Any

import torch

from hetnet.networks.heads import ActionHead
from hetnet.rollouts.episode_statistics import EpisodeStatistics
from hetnet_envs.interface import TeamEnv
from hetnet_envs.support.pulse import pulse

MOST_EPISODES, MOST_SECONDS = 32, 2.0
SHARE_OF_RUN = 0.01  # of its steps, at most


@torch.no_grad()
def score_random_play(env: TeamEnv, total_steps: int) -> dict[str, Any]:
    """The mean `reward_per_step`, and `agent_return` with its standard error if two episodes have ended in time.

    It seeds torch's generator, so call it within `opened`.
    """
    heads = [ActionHead(kind.action_space, 1, uniform=True) for kind in env.team.classes]
    blanks = [torch.zeros(env.num_envs, count, 1) for count in env.team.counts]
    episodes, returns, rewards, agent_steps = EpisodeStatistics(env, torch.device("cpu"), {}), list[float](), 0.0, 0
    if not (steps := int(SHARE_OF_RUN * total_steps / env.num_envs)):
        return {}
    torch.default_generator.manual_seed(0)  # so that all seeds of an experiment, and a resume, have one reference
    with suppress(Exception):  # a simulator that fails now and then is for the workers' supervision
        observation, deadline = env.reset(0), time.monotonic() + MOST_SECONDS
        for _ in range(steps):
            if len(returns) >= MOST_EPISODES or time.monotonic() > deadline:
                break
            by_class = zip(heads, blanks, observation.action_masks or [None] * len(heads), strict=True)
            transition = env.step([head.to_env(head.sample(head(*given), greedy=False)) for head, *given in by_class])
            acted = transition.reward if observation.active is None else transition.reward[observation.active]
            rewards, agent_steps = rewards + float(acted.sum()), agent_steps + acted.numel()
            rows, observation = episodes.add(transition), transition.observation
            if transition.done.any():
                returns += episodes.named(rows[transition.done])["agent_return"].tolist()
            pulse()
    if not (agent_steps and math.isfinite(rewards + sum(returns))):
        return {}
    score = {"reward_per_step": rewards / agent_steps}
    if len(returns) < 2:
        return score
    error = statistics.stdev(returns) / len(returns) ** 0.5
    return score | {"agent_return": statistics.fmean(returns), "agent_return_sem": error}
