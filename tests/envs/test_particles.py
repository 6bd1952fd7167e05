import importlib

import numpy as np
import pytest
import torch

import hetnet
import hetnet_envs
from processes import TINY

TASKS = ["simple_spread", "simple_speaker_listener"]


@pytest.mark.parametrize("task", TASKS)
def test_each_step_equals_mpe2(task):
    real, own = importlib.import_module(f"mpe2.{task}_v4").parallel_env(), hetnet_envs.parallel_env(task)
    world, rng, collided = real.unwrapped.world, np.random.default_rng(0), False

    def stacked(values):
        return torch.tensor(np.array(values), dtype=torch.float32)[None]

    for seed in range(12):
        real.reset(seed=seed)
        own.reset(seed=seed)
        goal = world.landmarks.index(world.agents[0].goal_b) if "speaker" in task else 0
        while real.agents:
            # From mpe2's own state each time, since contact forces magnify rounding.
            own.task.world = own.task.world._replace(
                positions=stacked([agent.state.p_pos for agent in world.agents]),
                velocities=stacked([agent.state.p_vel for agent in world.agents]),
                landmarks=stacked([landmark.state.p_pos for landmark in world.landmarks]),
                goal=torch.tensor([goal]),
            )
            actions = {agent: int(rng.integers(real.action_space(agent).n)) for agent in real.agents}
            expected, found = real.step(actions), own.step(actions)
            for agent in actions:
                assert found[0][agent] == pytest.approx(expected[0][agent], abs=1e-4)
                assert found[1][agent] == pytest.approx(expected[1][agent], abs=1e-4)
            assert found[2:4] == expected[2:4] and own.state() == pytest.approx(real.state(), abs=1e-4)
            collided |= len(set(expected[1].values())) > 1
    assert collided == (task == "simple_spread")


@pytest.mark.parametrize("task", TASKS)
def test_a_policy_from_the_built_in_task_runs_on_mpe2(task):
    run = hetnet.fit(hetnet.Config(**TINY, env_name=task, total_steps=64))
    assert hetnet.evaluate_policy(run.policy, 2, env=f"mpe2.{task}_v4")["episode_steps"] == 25
