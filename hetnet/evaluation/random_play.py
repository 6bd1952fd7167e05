"""What uniformly random actions score: the reference beside which a run's curves are read."""

import math
import statistics
import time
from contextlib import suppress
from typing import Any

import torch

from hetnet.rollouts.episode_statistics import EpisodeStatistics
from hetnet.rollouts.opponents.players import RandomPlayer
from hetnet_envs.interface import TeamEnv
from hetnet_envs.support.pulse import pulse

MOST_EPISODES, MOST_SECONDS = 32, 2.0
SHARE_OF_RUN = 0.01  # of its steps, at most


@torch.no_grad()
def score_random_play(env: TeamEnv, total_steps: int) -> dict[str, Any]:
    """The mean `reward_per_step`, and `agent_return` with its standard error if two episodes have ended in time.

    If the environment reports success, it adds the number of `successes` among the `judged_episodes`.
    It seeds torch's generator, so call it within `opened`.
    """
    if not (steps := int(SHARE_OF_RUN * total_steps / env.num_envs)):
        return {}
    cpu = torch.device("cpu")
    player, episodes = RandomPlayer(env.team, env.team, cpu), EpisodeStatistics(env, cpu, {})
    returns, rewards, agent_steps = list[float](), 0.0, 0
    verdicts = {"judged_episodes": 0, "successes": 0}
    torch.default_generator.manual_seed(0)  # so that all seeds of an experiment, and a resume, have one reference
    with suppress(Exception):  # a simulator that fails now and then is for the workers' supervision
        observation, deadline = env.reset(0), time.monotonic() + MOST_SECONDS
        for _ in range(steps):
            if len(returns) >= MOST_EPISODES or time.monotonic() > deadline:
                break
            transition = env.step(player.act(observation))
            acted = transition.reward if observation.active is None else transition.reward[observation.active]
            rewards, agent_steps = rewards + float(acted.sum()), agent_steps + acted.numel()
            rows, observation = episodes.add(transition), transition.observation
            if transition.done.any():
                ended = episodes.named(rows[transition.done])
                returns += ended["agent_return"].tolist()
                verdicts = {name: count + int(ended[name].sum()) for name, count in verdicts.items()}
            pulse()
    if not (agent_steps and math.isfinite(rewards + sum(returns))):
        return {}
    score = {"reward_per_step": rewards / agent_steps}
    if verdicts["judged_episodes"]:
        score |= verdicts
    if len(returns) < 2:
        return score
    error = statistics.stdev(returns) / len(returns) ** 0.5
    return score | {"agent_return": statistics.fmean(returns), "agent_return_sem": error}
