"""How fast environments step alone under random actions, beside training on them in one process."""

from functools import partial

import torch
from mpe2 import simple_spread_v4

import hetnet
from measuring import alternate, per_second, task_speed, training, training_speed


def built_in_speed(preset: str) -> float:
    config = hetnet.Config(config=preset)
    return task_speed(config.env_name, config.num_envs, config.env_args)


def mpe2_speed(envs: list, with_state: bool) -> float:
    def step() -> int:
        for env in envs:
            if not getattr(env, "agents", None):
                env.reset()
            env.step({agent: env.action_space(agent).sample() for agent in env.agents})
            if with_state and env.agents:
                env.state()
        return len(envs)

    return per_second(step, 1)


def mpe2_share(critic_state: bool) -> None:
    """Training's speed against one bare environment, and against as many as it steps, with any state() calls."""
    with training(env_name="mpe2.simple_spread_v4", critic_state=critic_state) as trainer:
        envs = [simple_spread_v4.parallel_env() for _ in range(trainer.config.num_envs)]
        measures = {
            "one": partial(mpe2_speed, envs[:1], False),
            "same": partial(mpe2_speed, envs, critic_state),
            "training": partial(per_second, lambda: trainer.train_batch(0)[0]["num_steps"], 1),
        }
        one, same, trained = alternate(measures, repeats=11).values()
    print(
        f"mpe2 simple_spread_v4, critic_state {critic_state}: {trained:,.0f} steps/s in training; "
        f"{trained / one:.0%} of one environment ({one:,.0f}), {trained / same:.0%} of the same calls ({same:,.0f})"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    for preset in ("pcp_base", "fc_base", "junction_easy", "junction_medium", "junction_hard"):
        measures = {"alone": partial(built_in_speed, preset), "training": partial(training_speed, 1, config=preset)}
        alone, trained = alternate(measures).values()
        print(f"{preset}: {alone:,.0f} steps/s alone, {trained:,.0f} in training, {alone / trained:.0f} times")
    for critic_state in (True, False):
        mpe2_share(critic_state)
