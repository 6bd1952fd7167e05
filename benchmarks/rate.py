"""Whole-training steps a second in one process, for each GFLOP/s of the core. Words pick cases by their names."""

import sys
from contextlib import ExitStack
from functools import partial

from torch.utils.flop_counter import FlopCounterMode

from hetnet import ops
from measuring import A2C, PLAIN, alternate, gflops, speed_of, training

# As JaxMARL's IPPO and rl-tools' PPO: no messages, no memory, and a 2 x 64 critic apart from the 2 x 64 actor.
MLP = {"model": "independent", "critic": "separate", "last_action": False, "memory": "none", "encoder_layers": 2}
IPPO = MLP | {"env_name": "simple_spread", "activation": "tanh", "ppo_epochs": 4, "minibatches": 4}
PENDULUM = MLP | {
    "env_name": "pendulum:Pendulums",
    "normalize_observations": True,
    "ppo_epochs": 2,
    "minibatches": 16,
    "num_envs": 256,
    "rollout_steps": 16,
}
CASES = {
    "HetNet, A2C, pcp": A2C | {"vision": 0},
    "HetNet, A2C, pcp, bf16": A2C | {"vision": 0, "precision": "bf16"},
    "HetNet, A2C, the default task": A2C,
    "HetNet, PPO, the default task": {},
    "HetNet, PPO, the default task, on Task": PLAIN | {"env_name": "own_capture:Capture"},
    "IPPO, 512 x 16": IPPO | {"num_envs": 512, "rollout_steps": 16},
    "IPPO, 16 x 128": IPPO | {"num_envs": 16, "rollout_steps": 128},
    "PPO, pendulum": PENDULUM,
    "PPO, pendulum, on Task": PENDULUM | {"env_name": "pendulum_task:Pendulums"},
    "PPO, CartPole": {"env_name": "CartPole-v1"},
}


def flops_per_step(settings: dict[str, object]) -> float:
    """Floating-point operations in matrix products, counted on the kernels' reference implementations."""
    with ops.using("off"), training(**settings) as trainer, FlopCounterMode(display=False) as counter:
        steps = trainer.train_batch(0)[0]["num_steps"]
    return counter.get_total_flops() / steps


if __name__ == "__main__":
    cases = {name: case for name, case in CASES.items() if all(word in name for word in sys.argv[1:])}
    with ExitStack() as stack:
        trainers = {name: stack.enter_context(training(**case)) for name, case in cases.items()}
        speeds = alternate(
            {"core": gflops} | {name: partial(speed_of, trainer, 1) for name, trainer in trainers.items()}, 7
        )
    core, library = speeds.pop("core"), ops.loaded()
    print(f"core: {core:.1f} GFLOP/s; kernels: {library and library.name}")
    for name, speed in speeds.items():
        share = speed * flops_per_step(cases[name]) / (core * 1e9)
        print(f"{name}: {speed:,.0f} steps/s, rate {speed / core:.0f}, {share:.0%} of the core's matrix speed")
