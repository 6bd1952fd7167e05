"""The environments and the callback that the runs here name. Never edit this file."""

import gymnasium
import numpy as np
from gymnasium import spaces

import hetnet


class Signs(gymnasium.Env):
    """Name the sign, for three steps."""

    observation_space = spaces.Dict([("sign", spaces.Discrete(2)), ("level", spaces.Box(0, 9, (1,)))])
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.time = (options or {}).get("level", 0), 0
        return self.observe(), {}

    def observe(self):
        self.sign = int(self.np_random.integers(2))
        return {"sign": self.sign, "level": np.array([self.level], np.float32)}

    def step(self, action):
        reward, self.time = float(action == self.sign), self.time + 1
        return self.observe(), reward, False, self.time == 3, {"fuel": 2.0}


class Frames(Signs):
    observation_space = spaces.Box(0, 255, (2, 16, 16, 1), np.uint8)

    def observe(self):
        super().observe()
        return np.full(self.observation_space.shape, 255 * self.sign, np.uint8)


class Advance(hetnet.Callback):
    def on_epoch(self, run, line):
        run.set_options(level=2)
