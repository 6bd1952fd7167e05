"""A small turn-based game."""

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
