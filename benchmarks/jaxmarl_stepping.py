"""JaxMARL's environments through the adapter, beside the package's own `step`: `jaxmarl_stepping.py [NAME ...]`.

Both step 128 environments on one core, restart them, and work out their masks. Both are given the same allowed actions.
"""

import statistics
import sys
import time

import numpy as np
import torch

import hetnet_envs
from hetnet.rollouts.opponents.players import RandomPlayer
from hetnet_envs.adapters.jaxmarl_games import jax

ENVS, STEPS, TURNS = 128, 100, 5


def compare(name):
    ours = hetnet_envs.make(f"jaxmarl/{name}", ENVS)
    ours.wants_state, game, team = True, ours.compiled.game, ours.team
    player, observation, played = RandomPlayer(team, team, torch.device("cpu")), ours.reset(0), []
    for _ in range(STEPS):
        played.append(player.act(observation))
        observation = ours.step(played[-1]).observation
    by_agent = [
        {agent: actions[kind][:, place, 0].int().numpy() for agent, (kind, place) in team.homes.items()}
        for actions in played
    ]

    @jax.jit
    @jax.vmap
    def step(key, state, actions):
        key, used = jax.random.split(key)
        seen, state, *results = game.env.step(used, state, actions)
        return key, state, seen, game.masks(state), results

    keys, first = jax.vmap(jax.random.split, out_axes=1)(np.stack([jax.random.PRNGKey(n) for n in range(ENVS)]))
    start = jax.vmap(game.env.reset)(first)[1]

    def bare():
        key, state = keys, start
        for actions in by_agent:
            key, state, *_ = jax.block_until_ready(step(key, state, actions))

    def adapted():
        ours.reset(0)
        for actions in played:
            ours.step(actions)

    def rate(play):
        began = time.perf_counter()
        play()
        return ENVS * STEPS / (time.perf_counter() - began)

    bare()
    theirs, mine = map(statistics.median, zip(*((rate(bare), rate(adapted)) for _ in range(TURNS)), strict=True))
    return f"{name}: {theirs:,.0f} steps/s bare, {mine:,.0f} through the adapter, {mine / theirs:.0%}"


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or ("smax/3s5z", "hanabi", "overcooked/cramped_room"):
        print(compare(name), flush=True)
