"""Small turn-based games, and a perfect player of tic-tac-toe."""

from functools import cache

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv


class Relay(AECEnv):
    """`first` picks a lane, `second` sees it and picks one, and `first` moves once more. Only then are both paid.

    Lane 0 pays 1 whatever follows. Lane 1 pays 2 if `second` follows, and else 0. `observe` would show a waiting
    agent what it must not know.
    """

    metadata = {"name": "relay"}  # noqa: RUF012
    possible_agents = ("first", "second")

    def observation_space(self, agent):
        return Box(0, 2, (2,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.moves, self.agent_selection = list(self.possible_agents), [], "first"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        assert agent == self.agent_selection
        return np.float32([len(self.moves), self.moves[0] if self.moves else 0])

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.moves.append(int(action))
        if len(self.moves) == 3:
            self.rewards = dict.fromkeys(self.agents, 2 * self.moves[1] if self.moves[0] else 1)
            self.terminations = dict.fromkeys(self.agents, True)
        self.agent_selection = self.possible_agents[len(self.moves) % 2]
        return self._accumulate_rewards()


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


def perfect(agent, observation, info, random=np.random.default_rng(0)):  # noqa: B008
    """Any of the best moves, in PettingZoo's tic-tac-toe."""
    planes = observation["observation"].reshape(9, 2).astype(int)
    worth = worth_of_moves(tuple((planes[:, 0] - planes[:, 1]).tolist()))
    return random.choice([cell for cell in worth if worth[cell] == max(worth.values())])
