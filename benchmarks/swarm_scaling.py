"""Time and memory for each agent and step of the preset `swarm`, with 100, 1,000 and 10,000 agents at equal density.

Each case has 10,000 agents over all environments, and runs in its own process. Acting includes the task's step.
"""

import statistics
import subprocess
import sys
import time

import torch

import hetnet
from hetnet.distributed.memory_peaks import take_memory_use

TOTAL, CELLS_FOR_AN_AGENT, STEPS = 10_000, 32, 8


def measure(agents: int, mode: str) -> tuple[float, float]:
    """Microseconds and kilobytes."""
    sizes = dict.fromkeys(("nscouts", "nmedics", "ntargets"), agents // 2)
    sizes |= {"dim": round((CELLS_FOR_AN_AGENT * agents) ** 0.5), "num_envs": TOTAL // agents}
    config = hetnet.Config(config="swarm", nprocesses=1, rollout_steps=STEPS, minibatches=1, **sizes)
    small = config.replace(num_envs=1, dim=4, nscouts=4, nmedics=4, ntargets=4)
    hetnet.Trainer(small).run_batch(0)  # so that libraries are loaded
    before = take_memory_use().resident
    with hetnet.MultiProcessTrainer(config, lambda: hetnet.Trainer(config)) as strategy:
        env, actor = strategy.trainer.env, strategy.trainer.actor
        observation, memory = env.reset(0), actor.initial_memory(env.num_envs)
        times, peak = [], 0
        for _ in range(7):
            began = time.perf_counter()
            if mode == "training":
                peak = max(peak, *strategy.train_batch(0)[1])
            for _ in range(STEPS if mode == "acting" else 0):
                with torch.no_grad():
                    actions, memory = actor.act(observation, memory)[:2]
                observation = env.step(actions).observation
            times.append(time.perf_counter() - began)
        peak = max(peak, take_memory_use().cpu_peak)
    held_at_once = TOTAL * (STEPS if mode == "training" else 1)
    return statistics.median(times[2:]) / TOTAL / STEPS * 1e6, (peak - before) / held_at_once / 1024


if __name__ == "__main__":
    if sys.argv[1:]:
        print("{}, {} agents: {:.1f} us, {:.1f} KB".format(*sys.argv[:0:-1], *measure(int(sys.argv[1]), sys.argv[2])))
    else:
        for mode in ("acting", "training"):
            for agents in ("100", "1000", "10000"):
                subprocess.run([sys.executable, __file__, agents, mode], check=True)
