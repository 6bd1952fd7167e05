"""The default learner on problems that it has no preset for: `untuned.py SEED [NAME ...]`, or all with no name.

It needs `pip install "gymnasium[box2d,mujoco]" minigrid popgym`. Only the steps and the evaluation are set here.
A score is 0 for random play, and 1 for the return to beat.
"""

import contextlib
import io
import sys
import tempfile
import time

import torch

import hetnet
import probes

# Each one's steps, and the return of PPO tuned for it in RL Baselines3 Zoo. POPGym's is the best possible.
PUBLISHED = {
    "MountainCar-v0": (5e5, -110),
    "MountainCarContinuous-v0": (5e5, 88),
    "LunarLander-v3": (1e6, 242),
    "Hopper-v5": (1e6, 2410),
    "minigrid:MiniGrid-DoorKey-5x5-v0": (5e5, 0.96),
    "popgym:popgym-RepeatFirstEasy-v0": (1e6, 1.0),
}
PROBES = {f"probes:{kind.__name__}": kind(1, torch.device("cpu")) for kind in probes.Probe.__subclasses__()}
PROBE_STEPS = 4e5


def report(name: str, seed: int) -> str:
    settings = {"env_name": name, "seed": seed, "nprocesses": 1, "eval_every": 10**6, "video_frames": 0}
    if name in PUBLISHED or name in PROBES:
        settings["total_steps"] = PROBE_STEPS if name in PROBES else PUBLISHED[name][0]
    began, printed = time.monotonic(), io.StringIO()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(printed):
        last = hetnet.fit(**settings, eval_episodes=400 if name in PROBES else 64, run_dir=folder).metrics[-1]
    result = last["eval"]
    random = PROBES[name].random if name in PROBES else last["random_play"].get("agent_return")
    parts = [f"{name}, seed {seed}: return {result['agent_return']:.4g} ± {result['agent_return_sem']:.2g}"]
    parts += [f"random {random}", f"{time.monotonic() - began:.0f} s"]
    if name in PUBLISHED or name in PROBES:
        goal = PROBES[name].best if name in PROBES else PUBLISHED[name][1]
        parts.append(f"score {(result['agent_return'] - random) / (goal - random):.3f}")
    return ", ".join(parts + [line for line in printed.getvalue().splitlines() if line.startswith("Diagnosis")])


if __name__ == "__main__":
    seed, *names = sys.argv[1:]
    for name in names or [*PUBLISHED, *PROBES]:
        print(report(name, int(seed)), flush=True)
