"""How fast environments step alone under random actions, beside training on them in one process."""

from functools import partial

import torch
from mpe2 import simple_spread_v4

import hetnet
import hetnet_envs
from measuring import alternate, per_second, training, training_speed


def built_in_speed(preset: str) -> float:
    config = hetnet.Config(config=preset)
    env = hetnet_envs.make(config.env_name, config.num_envs, options=config.env_args)
    env.reset(0)

    def step() -> int:
        env.step([torch.randint(kind.action_space.n, (env.num_envs, len(kind.agents), 1)) for kind in env.team.classes])
        return env.num_envs

    return per_second(step, 1)


def mpe2_speed() -> float:
    env = simple_spread_v4.parallel_env()
    env.reset(seed=0)

    def step() -> int:
        env.step({agent: env.action_space(agent).sample() for agent in env.agents})
        if not env.agents:
            env.reset()
        return 1

    return per_second(step, 1)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for preset in ("pcp", "fc", "junction_easy", "junction_medium", "junction_hard"):
        measures = {"alone": partial(built_in_speed, preset), "training": partial(training_speed, 1, config=preset)}
        alone, trained = alternate(measures).values()
        print(f"{preset}: {alone:,.0f} steps/s alone, {trained:,.0f} in training, {alone / trained:.0f} times")
    with training(env_name="mpe2.simple_spread_v4") as trainer:
        batches = partial(per_second, lambda: trainer.train_batch(0)[0]["num_steps"], 1)
        alone, trained = alternate({"alone": mpe2_speed, "training": batches}, repeats=21).values()
    print(f"mpe2 simple_spread_v4: {alone:,.0f} steps/s alone, {trained:,.0f} in training, {trained / alone:.0%}")
