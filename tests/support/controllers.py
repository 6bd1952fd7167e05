"""Small problems with controllers and action filters, whose results can be worked out by hand."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import ParallelEnv

STEPS = 5


class Echo(ParallelEnv):
    """`dial` is paid for its number's nearness to what it sees. `switch` is paid for naming what it saw first.

    The episode's `luck` is added to each reward. `switch` may never choose 2.
    """

    metadata = {"name": "echo"}  # noqa: RUF012
    possible_agents = ("dial", "switch")

    def observation_space(self, agent):
        return Dict(seen=Box(0, 100, (1,)))

    def action_space(self, agent):
        return Box(0, 100, (1,)) if agent == "dial" else Discrete(3)

    def reset(self, seed=None, options=None):
        self.random = np.random.default_rng(seed) if seed is not None else self.random
        self.agents, self.time = list(self.possible_agents), 0
        self.sign, self.luck = int(self.random.integers(2)), self.random.normal()
        return self.observe(), self.infos(0.0)

    def observe(self):
        self.target = self.random.uniform(20, 80)
        seen = {"dial": self.target, "switch": 0 if self.time else 1 + self.sign}
        return {agent: {"seen": np.array([value], np.float32)} for agent, value in seen.items()}

    def infos(self, power):
        return {"dial": {"power": power}, "switch": {"action_mask": np.array([1, 1, 0], np.int8)}}

    def step(self, actions):
        power = float(actions["dial"][0])
        rewards = {
            "dial": self.luck - abs(power - self.target) / 100,
            "switch": self.luck + (actions["switch"] == self.sign),
        }
        self.time += 1
        ends = dict.fromkeys(self.agents, self.time == STEPS)
        self.agents = [] if self.time == STEPS else self.agents
        return self.observe(), rewards, ends, dict.fromkeys(ends, False), self.infos(power)


class WholeEcho(Echo):
    def action_space(self, agent):
        return Box(0, 100, (1,), np.int64) if agent == "dial" else Discrete(3)


class Steady(gymnasium.Env):
    """A step costs `toll`, plus the action's square. So noise with a deviation of s costs s * s."""

    observation_space = action_space = Box(-1, 1, (1,))

    def __init__(self, toll):
        self.toll = toll

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time, size = self.time + 1, abs(float(action[0]))
        return np.zeros(1, np.float32), -self.toll - size**2, self.time == 50, False, {"jolt": float(size > 0.2)}


class Perfect:
    """It reads the sign once, so it is right only if it is new in each episode and each environment."""

    sign = None

    def __call__(self, agent, observation, info):
        if agent == "dial":
            return observation["seen"]
        self.sign = int(observation["seen"][0]) - 1 if self.sign is None else self.sign
        return self.sign


class Reused(Perfect):
    made = 0

    def __init__(self):
        Reused.made += 1

    def reset(self):
        self.sign = None


class TenOver(Perfect):
    def __call__(self, agent, observation, info):
        return super().__call__(agent, observation, info) + 10 * (agent == "dial")


def constant(agent, observation, info):
    return [30.0] if agent == "dial" else 0


def failing(agent, observation, info):
    return {True: constant(agent, observation, info)}[agent == "dial" or bool(info["new_life"])]


def misfit(agent, observation, info):
    return [1.0, 2.0] if agent == "dial" else 0


def forbidden(agent, observation, info):
    return [1.0] if agent == "dial" else 2


def at_most_ten(agent, observation, action):
    return np.minimum(action, 10) if agent == "dial" else action


class Ramp:
    """An action filter with state: `dial` gets the number of its step, whatever it asks for."""

    step = 0

    def __call__(self, agent, observation, action):
        self.step += agent == "dial"
        return [self.step] if agent == "dial" else action


class Alone(gymnasium.Env):
    """One agent, paid for naming the sign of what it sees."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.seen = 0, self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        reward, self.time = float(action == (self.seen[0] > 0)), self.time + 1
        self.seen = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.seen, reward, self.time == STEPS, False, {}


class Allowance:
    """An action filter with state and an argument: each agent gets its own way only so many times."""

    def __init__(self, times=1):
        self.times = times

    def __call__(self, agent, observation, action):
        self.times -= 1
        return ([10.0] if self.times >= 0 else [0.0]) if agent == "dial" else action


ONCE = Allowance()
