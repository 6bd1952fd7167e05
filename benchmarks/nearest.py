"""Name the colour of the nearest of 1 to 20 objects, given as a set. Prints the success rate in several orders."""

import sys
import tempfile

import gymnasium
import numpy as np
from gymnasium import spaces

import hetnet

COLOURS = 4
ORDERS = {"shuffled": None, "nearest_first": 1, "nearest_last": -1}


class Nearest(gymnasium.Env):
    """Objects lie anywhere in a square about the agent, so the two nearest may be all but equally near."""

    item = spaces.Dict({"colour": spaces.Discrete(COLOURS), "offset": spaces.Box(-1, 1, (2,))})
    observation_space, action_space = spaces.Sequence(item), spaces.Discrete(COLOURS)

    def __init__(self, order="shuffled", least=1, most=20):
        self.order, self.sizes = ORDERS[order], (least, most + 1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        offsets = self.np_random.uniform(-1, 1, (self.np_random.integers(*self.sizes), 2)).astype(np.float32)
        colours, ranking = self.np_random.integers(COLOURS, size=len(offsets)), np.hypot(*offsets.T).argsort()
        self.answer, listed = colours[ranking[0]], ranking[:: self.order] if self.order else range(len(offsets))
        return tuple({"colour": colours[index], "offset": offsets[index]} for index in listed), {}

    def step(self, action):
        right = bool(action == self.answer)
        return (), float(right), True, False, {"success": right}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        settings = {"run_dir": folder, "eval_every": 0, "seed": int(sys.argv[1]), "nprocesses": 1}
        policy = hetnet.fit("short_rollouts_outside", Nearest, **settings).policy
    for options in [*({"order": order} for order in ORDERS), {"least": 20}]:
        print(options, hetnet.evaluate_policy(policy, 4000, env_args=options)["success_rate"])
