"""Environments with metrics, options, sides and waits whose right answers are known."""

import os
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import hetnet


class Toy(ParallelEnv):
    metadata = {"name": "toy"}  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.time, self.options = list(self.possible_agents), 0, options
        self.shown = {agent: int(self.rng.integers(3)) for agent in self.agents}
        return self.shown, {agent: {} for agent in self.agents}


class Ledger(Toy):
    """Reports known metrics. `short` terminates on step 3, but stays in the infos, and `long` on step 7.

    Both report x = -|t - 2| - 1, times 10 for `short`. The common info holds the time.
    """

    possible_agents = ("long", "short")

    def step(self, actions):
        self.time += 1
        x = -abs(self.time - 2) - 1
        infos = {
            agent: dict.fromkeys(("sum", "mean", "max", "last"), scale * x) | {"deep": {"x": np.float32(x)}}
            for agent, scale in (("long", 1), ("short", 10))
        }
        infos["long"] |= {"rare": 16_777_217, "words": "many"} if self.time == 5 else {}
        over = {agent: self.time == {"long": 7, "short": 3}[agent] for agent in self.agents}
        self.agents = [agent for agent in self.agents if not over[agent]]
        infos["common"] = {"clock": self.time, "gap": 2 if self.time == 7 else np.inf}
        return self.shown, dict.fromkeys(over, 0.0), over, dict.fromkeys(over, False), infos


class Windy(Toy):
    """Episodes of one step. Each step adds its worker and its episode's options to a file, and tells the wind."""

    possible_agents = ("kite",)

    def __init__(self, log=None):
        self.log = log

    def step(self, actions):
        if self.log:
            with Path(self.log).open("a") as file:
                file.write(f"{hetnet.worker_info().rank} {self.options['wind']}\n")
        self.agents = []
        return self.shown, {"kite": 0.0}, {"kite": True}, {"kite": False}, {"kite": dict(self.options)}


class Duel(Toy):
    """Two a side, for two steps. An agent scores for naming what it is shown, and the side with more wins."""

    possible_agents = ("red_0", "red_1", "blue_0", "blue_1")

    def step(self, actions):
        self.time += 1
        team, end = self.agents, self.time == 2
        rewards = {agent: float(actions[agent] == self.shown[agent]) for agent in team}
        lead = sum(reward if "red" in agent else -reward for agent, reward in rewards.items())
        infos = {
            agent: {"action": actions[agent], "success": (lead if "red" in agent else -lead) > 0} for agent in team
        }
        self.agents = [] if end else team
        return self.shown, rewards, dict.fromkeys(team, end), dict.fromkeys(team, False), infos


def always_wrong(agent, observation, info):
    return (observation + 1) % 3


def always_right(agent, observation, info):
    return observation


class Roles(Toy):
    """Three like agents see the same, and score only if all choose differently. Chance is 2/9."""

    possible_agents = ("bot_0", "bot_1", "bot_2")

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def reset(self, seed=None, options=None):
        return dict.fromkeys(super().reset(seed)[0], 0), {}

    def step(self, actions):
        team, self.agents, apart = self.agents, [], len(set(actions.values())) == 3
        return tuple(dict.fromkeys(team, value) for value in (0, float(apart), True, False, {"success": apart}))


class Meeting(gymnasium.Env):
    """All its calls must come from one thread. With a barrier, no step returns until every environment's has begun."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, barrier=None, fault=None, closed=None):
        self.barrier, self.fault, self.closed, self.total = barrier, fault, closed, 0
        self.thread = threading.get_ident()

    def reset(self, seed=None, options=None):
        assert threading.get_ident() == self.thread
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        assert threading.get_ident() == self.thread
        self.total += 1
        if self.barrier:
            self.barrier.wait(120)
        if self.total == 6 and self.fault:
            {"raise": lambda: 1 / 0, "exit": lambda: os.sys.exit(3), "hang": self.hang}[self.fault]()
        draw = self.np_random.random(1, np.float32)
        return draw, float(draw[0] * action), bool(draw[0] < 0.3), False, {}

    def hang(self):
        time.sleep(10_000)

    def close(self):
        if self.closed is not None:
            self.closed.append(threading.get_ident() == self.thread)


class Lottery(gymnasium.Env):
    """One step, which pays a normal draw."""

    observation_space = action_space = spaces.Discrete(1)

    def __init__(self, mean=0.0):
        self.mean = mean

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.np_random.normal(self.mean), True, False, {}
