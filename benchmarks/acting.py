"""The time that one call of `act` takes on a loaded policy."""

import statistics
import tempfile
import time

import torch

import hetnet
import hetnet_envs


def microseconds(policy: hetnet.Policy, calls: int = 5000) -> float:
    """The median, with the environment's step between calls, as a user has it."""
    env, times = hetnet_envs.parallel_env(policy.config.env_name, **policy.config.env_args), []
    while len(times) < calls:
        observations, infos = env.reset(seed=len(times))
        policy.reset()
        while env.agents:
            began = time.perf_counter()
            actions = policy.act(observations, infos)
            times.append(time.perf_counter() - began)
            observations, *_, infos = env.step(actions)
    return statistics.median(times) * 1e6


if __name__ == "__main__":
    torch.set_num_threads(1)
    for preset in ("pcp_base", "pcp_binary", "junction_medium"):
        with tempfile.TemporaryDirectory() as folder:
            once = {"total_steps": 1, "nprocesses": 1, "eval_every": 0, "run_dir": folder}
            policy = hetnet.load_policy(hetnet.fit(hetnet.Config(config=preset, **once)).dir)
        print(f"{preset}: {microseconds(policy):.0f} us a call")
