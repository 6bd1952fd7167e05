"""Training speed on a simulator that waits 50 ms a step, with 64 environments stepped in turn or in threads."""

import tempfile
import time

import gymnasium

import hetnet


class Waiting(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(0.05)
        return super().step(action)


if __name__ == "__main__":
    for workers, threaded, steps in ((2, False, 1024), (1, True, 15_360), (2, True, 15_360)):
        with tempfile.TemporaryDirectory() as folder:
            sizes = {"num_envs": 64, "rollout_steps": 8, "total_steps": steps, "epoch_size": steps // 512}
            run = hetnet.fit(
                env=lambda: Waiting(gymnasium.make("CartPole-v1")),
                nprocesses=workers,
                threaded_envs=threaded,
                eval_every=0,
                run_dir=folder,
                **sizes,
            )
        print(f"{workers} workers, threaded {threaded}: {run.metrics[-1]['steps_per_s']:.0f} steps/s")
