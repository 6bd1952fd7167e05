"""Whole-training steps a second in one process, for each GFLOP/s of the core."""

from functools import partial

import torch
from torch.utils.flop_counter import FlopCounterMode

from measuring import A2C, alternate, gflops, training, training_speed

# JaxMARL's IPPO: no messages, separate actor and critic, four epochs of four minibatches.
IPPO = {"env_name": "simple_spread", "model": "independent", "critic": "separate", "last_action": False}
IPPO |= {"ppo_epochs": 4, "minibatches": 4, "num_envs": 512, "rollout_steps": 16}
TANH = IPPO | {"memory": "none", "encoder_layers": 2, "activation": "tanh"}
CASES = {
    "HetNet, A2C": A2C,
    "HetNet, A2C, 2,048 copies": A2C | {"num_envs": 2048},
    "HetNet, default PPO": {},
    "IPPO, 2 x 64 tanh": TANH,
    "IPPO, 2 x 64 tanh, 1,024 copies": TANH | {"num_envs": 1024},
    "IPPO, GRU 128": IPPO | {"hid_size": 128, "critic": "per_agent", "num_envs": 256},
}


def flops_per_step(settings: dict[str, object]) -> float:
    # Torch's counter leaves out products that add in place.
    in_place = {torch.ops.aten.addmm_: lambda _, left, right, **__: 2 * left[0] * left[1] * right[1]}
    with training(**settings) as trainer, FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        steps = trainer.train_batch(0)[0]["num_steps"]
    return counter.get_total_flops() / steps


if __name__ == "__main__":
    measures = {"core": gflops} | {name: partial(training_speed, 1.5, **case) for name, case in CASES.items()}
    speeds = alternate(measures, repeats=5)
    core = speeds.pop("core")
    print(f"core: {core:.1f} GFLOP/s")
    for name, speed in speeds.items():
        share = speed * flops_per_step(CASES[name]) / (core * 1e9)
        print(f"{name}: {speed:,.0f} steps/s, rate {speed / core:.0f}, {share:.0%} of the core's matrix speed")
