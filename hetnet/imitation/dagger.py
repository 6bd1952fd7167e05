"""Cloning a controller by DAgger (Ross et al., 2011). It labels the states that the clone's own play leads to."""

import math
from collections.abc import Iterator
from itertools import islice

import torch

from hetnet.imitation.cloning import Cloner, updates_for
from hetnet.imitation.demonstrations import Demonstrations, require_usable
from hetnet.networks.actor import Actor
from hetnet.rollouts.scripts import Controller
from hetnet.settings.config import Config
from hetnet_envs.interface import TeamEnv
from hetnet_envs.support.pulse import pulse
from hetnet_envs.support.records import map_tensors, where_rows

NUM_ENVS = 16
MOST_STEPS, SHARE_OF_RUN = 32_000, 0.1
CONTROLLER_SHARES = (0.8, 0.5, 0.25, 0.1, 0, 0, 0, 0)  # in each round, of the steps at which its actions are taken
SMOOTHING = 0.02  # a controller is sure of each discrete choice, and a clone as sure could never try another
STEADY_ROUNDS = 3  # at the end, in which the observations' statistics stay as they are


def clone_controller(actor: Actor, controller: Controller, env: TeamEnv, config: Config, seed: int) -> int:
    """Returns how many environment steps that took."""
    rounds = len(CONTROLLER_SHARES)
    round_steps = math.ceil(min(MOST_STEPS, SHARE_OF_RUN * config.total_steps) / rounds / env.num_envs)
    total = rounds * round_steps * env.num_envs
    round_updates = math.ceil(updates_for(total) / rounds)
    cloner, labelled = Cloner(actor, config, rounds * round_updates, SMOOTHING), list[Demonstrations]()
    steps = _play(actor, controller, env, seed, round_steps)
    for round in range(rounds):
        labelled += islice(steps, round_steps)
        data = map_tensors(lambda *by_step: torch.stack(by_step, 1).flatten(0, 1), *labelled)
        require_usable(data, env.team, controller.name)
        if round < rounds - STEADY_ROUNDS:
            cloner.fit_normalizers(data)
        list(cloner.train(data, data.episodes(), round_updates))
    return total


@torch.no_grad()
def _play(actor: Actor, controller: Controller, env: TeamEnv, seed: int, round_steps: int) -> Iterator[Demonstrations]:
    """Yields each step of all environments. Episodes carry on from round to round."""
    observation, memory, step = env.reset(seed), actor.initial_memory(env.num_envs), torch.zeros(env.num_envs).long()
    controller.reset(env.num_envs)
    for share in CONTROLLER_SHARES:
        for _ in range(round_steps):
            wanted, (own, after) = controller.act(observation), actor.act(observation, memory)[:2]
            taken = where_rows(torch.rand(env.num_envs) < share, wanted, own)
            if actor.last_action:
                samples = [head.from_env(chosen) for head, chosen in zip(actor.heads, taken, strict=True)]
                after = after._replace(last_actions=actor.remember_actions(samples, observation, memory.last_actions))
            memory = after
            yield Demonstrations(observation._replace(state=None), taken, wanted, step)
            transition = env.step([chosen.clone() for chosen in taken])
            controller.after_step(transition.done)
            observation, step = transition.observation, (step + 1) * ~transition.done
            pulse()
