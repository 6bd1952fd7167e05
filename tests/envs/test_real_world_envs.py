"""Environments as people really have them."""

import sys
from collections import Counter
from pathlib import Path
from types import ModuleType

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import hetnet
import hetnet_envs
from hetnet.__main__ import dispatch
from processes import TINY, flags
from simulators import Exclusive
from toy_envs import AnySpaces, Constant, Relay

SMALL = TINY | {"num_envs": 2, "rollout_steps": 8, "total_steps": 64}


def events():
    return Counter(Path("events").read_text().split())


@pytest.mark.parametrize("more", [{}, {"nprocesses": 2}, {"nprocesses": 2, "strategy": "downpour"}], ids=str)
def test_a_simulator_that_allows_one_instance_trains_evaluates_and_is_closed(more):
    settings = SMALL | {"num_envs": more.get("nprocesses", 1), "eval_every": 2, "eval_episodes": 3} | more
    run = hetnet.fit(env="simulators:Exclusive", **settings, max_restarts=0)
    assert run.metrics[-1]["eval"]["team_return"] == hetnet.evaluate_policy(run.policy, 3)["team_return"] == 5
    assert events()["open"] == events()["close"] > 3


@pytest.mark.parametrize(
    "more", [{"num_envs": 2}, {"comm_range": {"nobody": 1}}, {"env_args": {"fail": "raise"}, "worker_max_batches": 9}]
)
def test_every_environment_is_closed_after_a_failure(more):
    with pytest.raises((AssertionError, hetnet.BadInputError, hetnet.TrainingError)):
        hetnet.fit(env=Exclusive, **SMALL | {"num_envs": 1} | more, max_restarts=0)
    assert events()["open"] == events()["close"] > 0


class Staggered(gymnasium.Env):
    """The first agent terminates on step 2, and the second is truncated on step 4. Only action 2 is ever legal."""

    observation_space = spaces.Tuple([spaces.Box(0, 9, (1,))] * 2)
    action_space = spaces.Tuple([spaces.Discrete(3)] * 2)

    def __init__(self, sticky=True):
        self.sticky = sticky

    def action_masks(self):
        return [[False, False, True]] * 2

    def reset(self, seed=None, options=None):
        self.time = 0
        return (np.zeros(1, np.float32),) * 2, {}

    def step(self, action):
        assert action == (2, 2) and self.time < 4
        self.time += 1
        terminated = [self.time == 2 or (self.sticky and self.time > 2), False]
        return (np.full(1, self.time, np.float32),) * 2, [1.0, 1.0], terminated, np.array([0, self.time == 4]), {}


@pytest.mark.parametrize("sticky", [True, False])
def test_a_gymnasium_team_ends_agent_by_agent(sticky):
    env = hetnet_envs.make(lambda: Staggered(sticky))
    env.reset(0)
    steps = [env.step([torch.full((1, 2, 1), 2)]) for _ in range(8)]
    assert [step.done.item() for step in steps] == [0, 0, 0, 1] * 2
    assert [step.reward[0].tolist() for step in steps] == [[1, 1], [1, 1], [0, 1], [0, 1]] * 2
    assert [step.observation.active[0, 0].item() for step in steps] == [1, 0, 0, 1] * 2
    assert (steps[1].terminated.tolist(), steps[3].truncated.tolist()) == ([[1, 0]], [[0, 1]])


def test_one_reward_with_flags_for_each_part_ends_too():
    class Shared(Staggered):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, 1.0, *rest

    env = hetnet_envs.make(Shared)
    env.reset(0)
    steps = [env.step([torch.full((1, 1, 2), 2)]) for _ in range(8)]
    assert [step.truncated.item() for step in steps] == [0, 0, 0, 1] * 2


class Picky(AnySpaces):
    def __init__(self):
        super().__init__(spaces.Discrete(2), spaces.MultiDiscrete([2, 3]))

    def action_masks(self):
        return np.array([0, 1, *np.eye(3)[self.time % 3]], bool)

    def step(self, action):
        assert action.tolist() == [1, self.time % 3]
        return super().step(action)


def picky_relay(method):
    def step(self, actions):
        assert set(actions.values()) == {0}
        return Relay.step(self, actions)

    return type("PickyRelay", (Relay,), {"action_masks": method, "step": step})


@pytest.mark.parametrize(
    "env",
    [
        lambda: gymnasium.wrappers.TimeLimit(Picky(), 9),
        Staggered,
        type("InOneRow", (Staggered,), {"action_masks": lambda self: np.array([0, 0, 1] * 2)}),
        type("ByIndex", (Staggered,), {"action_masks": lambda self, index: [[0, 0, 1], [0, 0, 1]][index]}),
        type("Keyed", (Staggered,), {"action_masks": lambda self: {0: [0, 0, 1], 1: [0, 0, 1]}}),
        picky_relay(lambda self: {agent: [0, 1, 0] for agent in self.agents}),
        picky_relay(lambda self, agent: [0, 1, 0]),
    ],
)
def test_masks_from_a_method_are_obeyed(env):
    assert hetnet.fit(env=env, **SMALL).metrics[-1]["entropy"] == 0


SCENARIO = """
from __future__ import annotations
import dataclasses
from vmas.scenarios.mpe import simple

@dataclasses.dataclass
class Options: size: int
class Scenario(simple.Scenario): pass
"""


@pytest.mark.parametrize(
    "name", ["vmas/my scenarios/mine.py", "my scenarios/mine.py", "vmas/own:Scenario", "own:Scenario"]
)
def test_a_vmas_scenario_of_ones_own(name):
    Path("my scenarios").mkdir()
    for file in ("my scenarios/mine.py", "own.py"):
        Path(file).write_text(SCENARIO)
    assert dispatch(["train", *flags(**SMALL, env_name=name, run_dir="run"), "--env_args", "max_steps=4"]) == 0
    with pytest.raises(hetnet.BadInputError, match="trust_code"):
        hetnet.evaluate_policy(hetnet.load_policy("run"))
    assert hetnet.evaluate_policy(hetnet.load_policy("run", trust_code=True), 2)["episode_steps"] == 4


def test_a_vmas_scenario_class_in_a_script_reaches_the_workers():
    from vmas.scenarios.mpe import simple

    run = hetnet.fit(env=type("Mine", (simple.Scenario,), {}), **SMALL | {"nprocesses": 2}, env_args={"max_steps": 4})
    assert run.config.gamma == hetnet.Config(env_name="vmas/simple").gamma and run.metrics[-1]["episode_steps"] == 4


@pytest.mark.parametrize("bases", [(Relay, gymnasium.Env), (Constant, Relay.__base__)], ids=["PettingZoo", "Gymnasium"])
def test_a_class_with_both_bases_is_taken_for_what_it_does(bases):
    assert len(hetnet.check_env(type("Both", bases, {}), 12).agents) == (3 if Relay in bases else 1)


@pytest.mark.parametrize("name", ["robots.walkers_v1", "robots:walkers_v1"])
def test_a_module_that_its_package_only_imports_is_found(name, monkeypatch):
    package = ModuleType("robots")
    package.__path__, package.walkers_v1 = [], ModuleType("robots.envs.walkers_v1")
    package.walkers_v1.parallel_env = Relay
    monkeypatch.setitem(sys.modules, "robots", package)
    assert len(hetnet.check_env(name, 12).agents) == 3


class Cue(gymnasium.Env):
    """One step, which pays for naming the cue. `show` makes the observation from it, and from a random generator."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, show):
        self.observation_space, self.show = space, show

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return np.asarray(self.show(self.cue, self.np_random), self.observation_space.dtype), {}

    def step(self, action):
        return (
            np.zeros(self.observation_space.shape, self.observation_space.dtype),
            float(action == self.cue),
            True,
            False,
            {},
        )


def unbounded(dtype):
    return spaces.Box(-np.inf, np.inf, (1,), dtype)


def grid_of_codes(side):
    def show(cue, rng):
        grid = np.ones((side, side, 3))
        grid[rng.integers(side), rng.integers(side), 1] = 5  # a distraction
        grid[3, 4, 0] = 2 + cue
        return grid

    return spaces.Box(0, 255, (side, side, 3), np.uint8), show


CUES = {
    "clean": (unbounded(np.float32), lambda cue, _: [cue]),
    "tiny": (unbounded(np.float32), lambda cue, _: [1e-4 * cue]),
    "minute": (unbounded(np.float32), lambda cue, _: [1e-12 * cue]),
    "far away": (unbounded(np.float64), lambda cue, rng: [5e6 + 0.02 * cue + 0.01 * rng.random()]),
    "whole numbers": (unbounded(np.int64), lambda cue, _: [cue]),
    "large whole numbers": (unbounded(np.int64), lambda cue, _: [10**12 + cue]),
    "small grid": grid_of_codes(7),
    "large grid": grid_of_codes(16),
}


@pytest.mark.parametrize("name", CUES)
@pytest.mark.sampled(2)
def test_a_cue_is_learned_at_any_scale(name):
    sizes = {
        "num_envs": 32,
        "rollout_steps": 2,
        "hid_size": 32,
        "total_steps": 5000 if "grid" in name else 1500,
        "minibatches": 2,
    }
    run = hetnet.fit(env=lambda: Cue(*CUES[name]), **TINY | sizes | {"nprocesses": 1 + (name == "far away")})
    policy, env = hetnet.load_policy(run.dir), Cue(*CUES[name])
    for seed in range(20):
        policy.reset()
        assert policy.act({"agent_0": env.reset(seed=seed)[0]}, greedy=True)["agent_0"] == env.cue
    assert run.metrics[-1]["team_return"] > 0.95


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_whole_number_actions_with_no_bounds_start_near_zero(dtype):
    made = []
    hetnet.fit(env=lambda: made.append(AnySpaces(spaces.Discrete(2), unbounded(dtype))) or made[-1], **SMALL)
    assert 0 < np.abs([action for env in made for action in env.actions]).max() < 10
