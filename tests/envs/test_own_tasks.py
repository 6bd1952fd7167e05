"""Users' own environments on `hetnet_envs.Task`, and on the batched interface in NumPy."""

import random
import time
from typing import NamedTuple

import numpy as np
import pytest
import torch
from gymnasium import spaces

import hetnet
import hetnet_envs
from hetnet import ops
from hetnet_envs import AgentClass, Observation, Outcome, Task, Team, TeamEnv, Transition
from own_capture import Capture
from processes import TINY


class Line(NamedTuple):
    place: torch.Tensor


class Walk(Task):
    """It changes its world and its actions in place, and its observation is a view of the world."""

    def __init__(self, num_envs, device):
        super().__init__(3, num_envs, device)
        acted = spaces.Tuple([spaces.Discrete(2), spaces.Box(0.5, 1, (1,))])
        self.team, self.wind = Team([AgentClass("walker", ["a", "b"], spaces.Box(-9, 9, (1,)), acted)]), 0.0

    def set_options(self, options):
        self.wind = options["wind"]

    def start(self):
        return Line(self.uniform(2))

    def advance(self, world, actions):
        direction, stride = actions[0].unbind(-1)
        world.place.add_(direction.mul_(2).sub_(1) * stride + self.wind)
        return world, Outcome(world.place.sin(), (world.place > 2).any(1), infos={"place": world.place})

    def observe(self, world, first_step):
        return Observation((world.place[..., None],), first_step)


def test_predator_capture_written_outside_the_package_plays_as_the_built_in_one():
    own, built_in = hetnet_envs.make(Capture, 64), hetnet_envs.make("predator_capture", 64)
    torch.testing.assert_close(own.reset(3)[:2], built_in.reset(3)[:2])
    for _ in range(90):
        actions = [torch.randint(5, (64, 2, 1)), torch.randint(6, (64, 1, 1))]
        ours, theirs = own.step(actions), built_in.step(actions)
        torch.testing.assert_close(*((step.observation[:2], step[1:5], step.final[:2]) for step in (ours, theirs)))


def test_changes_in_place_leave_earlier_observations_and_actions_alone():
    task, actions = hetnet_envs.make(Walk, 4), [torch.tensor([0.0, 0.5]).repeat(4, 2, 1)]
    [seen] = task.reset(0).features
    before = seen.clone()
    torch.testing.assert_close(task.step(actions).observation.features[0], before - 0.5)
    assert torch.equal(seen, before) and actions[0][..., 0].eq(0).all()


def test_a_task_is_recorded_follows_a_curriculum_and_resumes_exactly():
    settings = TINY | {
        "epoch_size": 2,
        "info_metrics": {"place": "mean"},
        "curriculum": {"wind": "0.0:1.0"},
        "optimizer": "sgd",
    }

    def outcome(run):
        return dict(run.policy.trained.weights), [(line["team_return"], line["info"]) for line in run.metrics]

    whole = hetnet.fit(hetnet.Config(**settings, num_epochs=3), env=Walk)
    assert whole.metrics[-1]["compute"]["replays"] and whole.metrics[-1]["info"]["place"] is not None
    with ops.using(ops.OFF):
        plain = hetnet.fit(hetnet.Config(**settings, num_epochs=3), env=Walk)
    torch.testing.assert_close(outcome(whole), outcome(plain), atol=1e-4, rtol=1e-3)

    class Stop(hetnet.Callback):
        def on_epoch(self, run, line):
            if line["epoch"] == 1:
                run.stop()

    half = hetnet.fit(hetnet.Config(**settings, num_epochs=3), env=Walk, callbacks=[Stop()])
    resumed = hetnet.fit(hetnet.Config(resume=half.dir), env=Walk, callbacks=[Stop()])
    torch.testing.assert_close(outcome(resumed), outcome(whole), atol=0, rtol=0)


def test_a_recorded_task_runs_no_python(monkeypatch):
    config = hetnet.Config(**TINY)
    with hetnet.MultiProcessTrainer(config, lambda: hetnet.Trainer(config, Walk)) as strategy:
        strategy.train_batch(0)
        monkeypatch.setattr(Task, "step", None)
        assert strategy.train_batch(0)[0]["episodes"]


class Counts(Walk):
    def start(self):
        self.wind += 0.1
        return super().start()


class Branches(Walk):
    def advance(self, world, actions):
        if (world.place > 1).any():
            world = Line(world.place / 2)
        return super().advance(world, actions)


class BranchesUnrecorded(Branches):
    recordable = False


class DrawsInPython(Walk):
    def start(self):
        return Line(self.uniform(2) + (random.random() > 2))


class ReadsTheClock(Walk):
    def start(self):
        return Line(self.uniform(2) * (time.time_ns() % 10**6))


class StartsInIntegers(Walk):
    def start(self):
        return Line(self.uniform(2).long())

    def advance(self, world, actions):
        return super().advance(Line(world.place.float()), actions)


class KeepsANumber(Walk):
    def start(self):
        return Line(0.0)

    def observe(self, world, first_step):
        return None


@pytest.mark.parametrize(
    ("task", "complaint"),
    [
        (Counts, r"Counts changes self.wind as it runs"),
        (Branches, r"values in advance \(test_own_tasks.py, line \d+\).*recordable = False"),
        (DrawsInPython, "draws from random"),
        (ReadsTheClock, "reads a number that changes"),
        (StartsInIntegers, "start gives a world of torch.int64.*advance gives one of torch.float32"),
        (KeepsANumber, r"named tuple of \[envs, ...\] tensors"),
    ],
)
def test_what_a_recording_would_get_wrong_is_refused(task, complaint):
    with pytest.raises(hetnet.BadInputError, match=complaint):
        hetnet.check_env(task, steps=1)


def test_a_task_may_branch_if_it_says_so():
    assert hetnet.fit(hetnet.Config(**TINY, num_epochs=2), env=BranchesUnrecorded).metrics[-1]["episodes"]


class NumpyEcho(TeamEnv):
    """Pays for naming the digit that is shown. It reuses its float64 arrays, and takes no device."""

    def __init__(self, num_envs):
        self.num_envs, self.shown = num_envs, np.zeros((num_envs, 1, 3))
        self.team = Team([AgentClass("reader", ["reader"], spaces.Discrete(3), spaces.Discrete(3))])

    def reset(self, seed):
        self.rng = np.random.default_rng(seed)
        return self.show()

    def show(self):
        self.shown[:] = np.eye(3)[self.rng.integers(3, size=(self.num_envs, 1))]
        return Observation([self.shown], np.ones((self.num_envs, 1), bool))

    def step(self, actions):
        assert isinstance(actions[0], np.ndarray)
        right, over = actions[0][..., 0] == self.shown.argmax(-1), np.ones((self.num_envs, 1), bool)
        return Transition(self.show(), 1.0 * right, over, ~over, over[:, 0], success=right[:, 0], infos={"hit": right})


def test_a_batched_environment_in_numpy_is_learned():
    config = hetnet.Config(
        nprocesses=1, hid_size=16, total_steps=20_000, info_metrics={"hit": "sum"}, closing_seconds=0
    )
    result = hetnet.fit(config, env=NumpyEcho).metrics[-1]["eval"]
    assert result["success_rate"] == result["info"]["hit"] > 0.9
