"""Evaluation on fresh episodes."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.evaluation.opening import one_copy_in_a_process, opened
from hetnet.evaluation.policy import Policy
from hetnet.learning.tally import EpisodeTally, results, step_traffic
from hetnet.policies.actor import Actor, Decision
from hetnet.settings.config import Config, read_layer
from hetnet.settings.groups import ChannelSettings
from hetnet.system.errors import BadInputError
from hetnet.system.identity import derive_seeds
from hetnet_envs.interface import TeamEnv
from hetnet_envs.registry import Factory
from hetnet_envs.support.errors import refuse_unknown
from hetnet_envs.support.pulse import pulse
from hetnet_envs.tasks import is_batched
from hetnet_envs.team import Team

MAY_DIFFER = ("env_args", "classes", "eval_max_steps", "worker_timeout", *ChannelSettings.model_fields)
MAX_EPISODES = 10**7
BATCHED_COPIES, LOOPED_COPIES = 500, 16


class EvalStep(NamedTuple):
    """One step of all copies, just before it is taken."""

    first_episode: int  # the number of the episode in copy 0
    step: int
    counted: Tensor  # [envs] bool: the copy is still in an episode that counts
    decision: Decision


class EvalSetup(NamedTuple):
    """A policy set down in an environment."""

    env: TeamEnv
    actor: Actor
    device: torch.device
    max_steps: int


class EvalResult(NamedTuple):
    summary: dict[str, Any]
    episodes: dict[str, Tensor]  # each episode's figures, [episodes]


@contextmanager
def open_evaluation(
    policy: Policy, episodes: int, env: Factory | str | None, changes: dict[str, Any], max_copies: int = BATCHED_COPIES
) -> Iterator[EvalSetup]:
    """The caller's random streams are left as they were, so that evaluating never changes training."""
    if isinstance(episodes, bool) or not isinstance(episodes, int) or not 1 <= episodes <= MAX_EPISODES:
        raise BadInputError(f"episodes is {episodes!r}, but must be a whole number from 1 to {MAX_EPISODES:,}")
    changes = read_layer(changes).settings
    refuse_unknown(changes, MAY_DIFFER, "evaluation setting")
    named = env or policy.trusted_env
    config: Config = Config(**policy.config.saved()).naming(named).replace(**changes)
    if not is_batched(config.env_name):
        max_copies = 1 if one_copy_in_a_process(config) else min(max_copies, LOOPED_COPIES, config.num_envs)
    source, copies = named or config.env_name, min(episodes, max_copies)
    with opened("the evaluation", config, source, copies, named is not None, policy.device) as made:
        yield EvalSetup(made, policy.actor_for(made.team, config), policy.device, config.eval_max_steps)


def team_under(policy: Policy, env: Factory | str | None, changes: dict[str, Any]) -> Team:
    """The team that the policy's environment has with these changes."""
    with open_evaluation(policy, 1, env, changes) as setup:
        return setup.env.team


@torch.no_grad()
def play_episodes(
    setup: EvalSetup, episodes: int, seed: int, greedy: bool, watch: Callable[[EvalStep], None] | None = None
) -> EvalResult:
    """Each copy plays one episode to its end, wave after wave. Taking the first to finish would favour short ones."""
    env, actor, device, max_steps = setup
    if isinstance(seed, bool) or not isinstance(seed, int) or seed < 0:
        raise BadInputError(f"seed is {seed!r}, but must be a whole number, at least 0")
    for_actions, for_envs = derive_seeds(seed, 0, 0, 0, count=2)  # a key that no worker has
    torch.default_generator.manual_seed(for_actions)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(for_actions)
    waves, traffic, cut_off = [], torch.zeros((), dtype=torch.float64, device=device), 0
    for first in range(0, episodes, env.num_envs):
        observation, memory = env.reset(for_envs // 2 + first), actor.initial_memory(env.num_envs)
        tally = EpisodeTally(env, device)
        counted = torch.arange(env.num_envs, device=device) < episodes - first
        rows = torch.zeros((), dtype=torch.float64, device=device)
        for step in range(max_steps):
            decision = actor.act(observation, memory, greedy, tracing=watch is not None)
            if watch:
                watch(EvalStep(first, step, counted, decision))
            transition = env.step(decision.actions)
            pulse()
            rows = torch.where(counted[:, None], tally.add(transition), rows)
            traffic = traffic + counted.double() @ step_traffic(decision.account.traffic, observation)
            observation, memory, counted = transition.observation, decision.memory, counted & ~transition.done
            if not counted.any():
                break
        waves.append(rows[: episodes - first])
        cut_off += int(counted.sum())
    if cut_off:
        logging.getLogger("hetnet").warning(
            "warning: %d episodes had not ended after %d steps (eval_max_steps) and count as they stood",
            cut_off,
            max_steps,
        )
    rows = torch.cat(waves).cpu()
    each, summary = tally.named(rows), results(tally.sums(rows.sum(0), traffic))
    sem = float(each["episode_steps"].std() / episodes**0.5) if episodes > 1 else None
    head = {"episodes": episodes, "episode_steps": summary["episode_steps"], "episode_steps_sem": sem}
    return EvalResult(head | summary, each)


def evaluate_policy(
    policy: Policy,
    episodes: int = 1000,
    env: Factory | str | None = None,
    *,
    seed: int = 0,
    greedy: bool = False,
    **changes: Any,
) -> dict[str, Any]:
    """Play fresh episodes and return their mean figures. `changes` are `env_args` and the channel's settings."""
    with open_evaluation(policy, episodes, env, changes) as setup:
        return play_episodes(setup, episodes, seed, greedy).summary
