"""A simulator that makes its caller wait, as one behind a socket does, and a curriculum that advances on success.

python examples/slow_simulator.py [RUN_DIR] [STEPS]
"""

import sys
import time

import gymnasium
import numpy as np

import hetnet

LONGEST = 8


class Corridor(gymnasium.Env):
    """Each cell shows which of two doors leads on. The wrong one ends the episode, and only the exit pays."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, wait=0.05):
        self.wait = wait

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.doors = list(self.np_random.integers(2, size=(options or {}).get("length", LONGEST)))
        return self.doors[-1], {}

    def step(self, action):
        time.sleep(self.wait)
        right = bool(action == self.doors.pop())
        out = right and not self.doors
        observation = self.doors[-1] if self.doors else np.int64(0)
        return observation, float(out), out or not right, False, {"success": out}


class Lengthen(hetnet.Callback):
    """Checkpoints keep the options, so a resumed run goes on at the length that it had reached."""

    def on_start(self, run):
        run.set_options(length=run.options.get("length", 1))

    def on_epoch(self, run, line):
        if (line["success_rate"] or 0) > 0.8:
            run.set_options(length=min(2 * run.options["length"], LONGEST))
        run.log("length", run.options["length"])


def main(run_dir="runs/corridor", total_steps=25_000, **settings):
    sizes = {"num_envs": 64, "rollout_steps": 8, "epoch_size": 4, "total_steps": total_steps}
    run = hetnet.fit(env=Corridor, callbacks=[Lengthen], threaded_envs=True, run_dir=run_dir, **sizes | settings)
    print("Lengths by epoch:", *(int(line["figures"]["length"]) for line in run.metrics))


if __name__ == "__main__":
    main(*sys.argv[1:])
