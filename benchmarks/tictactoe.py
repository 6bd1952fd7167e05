"""The preset `tictactoe` against a perfect and a random player, in PettingZoo's own loop: `tictactoe.py RUN`."""

import sys
from collections import Counter
from functools import cache
from itertools import product

import numpy as np
import pettingzoo

import hetnet

RANDOM = np.random.default_rng(0)
LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


@cache
def worth_of_moves(board):
    """By minimax, for the player to move, whose marks are 1 where the other's are -1."""
    worth = {}
    for cell in (cell for cell in range(9) if not board[cell]):
        after = (*board[:cell], 1, *board[cell + 1 :])
        won = any(all(after[place] == 1 for place in line) for line in LINES)
        worth[cell] = 1 if won else -max(worth_of_moves(tuple(-mark for mark in after)).values(), default=0)
    return worth


def perfect(agent, observation, info):
    """Any of the best moves."""
    planes = observation["observation"].reshape(9, 2).astype(int)
    worth = worth_of_moves(tuple((planes[:, 0] - planes[:, 1]).tolist()))
    return RANDOM.choice([cell for cell in worth if worth[cell] == max(worth.values())])


def aimless(agent, observation, info):
    return RANDOM.choice(np.flatnonzero(observation["action_mask"]))


def outcome(game, policy, seat, opponent, greedy):
    game.reset()
    policy.reset()
    while not any(game.terminations.values()):
        mover, seen = game.agent_selection, game.last()[0]
        game.step(policy.act({mover: seen}, greedy=greedy)[mover] if mover == seat else opponent(mover, seen, {}))
    return ["lost", "drawn", "won"][game.rewards[seat] + 1]


if __name__ == "__main__":
    policy, game = hetnet.load_policy(sys.argv[1]), pettingzoo.make("aec", "classic/tictactoe-v3")
    for greedy, opponent, seat in product((True, False), (perfect, aimless), game.possible_agents):
        outcomes = Counter(outcome(game, policy, seat, opponent, greedy) for _ in range(1000))
        print(f"{'Greedy' if greedy else 'Sampled'}, as {seat} against {opponent.__name__}: {dict(outcomes)}")
