"""Each finding appears on a run that has that trouble, and the metrics behind them are right."""

import random
import re

import gymnasium
import pytest
import torch
from gymnasium.spaces import Discrete
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hetnet
import probes
from hetnet.evaluation import random_play
from hetnet.runs.diagnosis import diagnose
from processes import TINY

SMALL = TINY | {"num_envs": 16, "rollout_steps": 8, "total_steps": 6400, "memory": "none", "model": "independent"}


@pytest.fixture(autouse=True)
def however_busy_the_machine(monkeypatch):
    monkeypatch.setattr(random_play, "MOST_SECONDS", 1e9)


class Guess(gymnasium.Env):
    """Ten steps, on each of which naming the sign pays `pay`."""

    observation_space = action_space = Discrete(2)

    def __init__(self, pay=1.0, shown=True):
        self.pay, self.shown = pay, shown

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw(), {}

    def draw(self):
        self.sign = int(self.np_random.integers(2))
        return self.sign * self.shown

    def step(self, action):
        self.time, reward = self.time + 1, self.pay * (action == self.sign)
        return self.draw(), reward, self.time == 10, False, {}


class Pennies(probes.Probe):
    def __init__(self, num_envs, device):
        super().__init__(num_envs, device, 3, 1, Discrete(2), agents=2)

    def start(self):
        return self.begun(self.uniform())

    def advance(self, world, actions):
        match = 2.0 * (actions[0][:, 0] == actions[0][:, 1]) - 1
        return world, probes.Outcome(torch.cat([match, -match], 1))

    def observe(self, world, first_step):
        return probes.Observation((world.held[:, None, None].expand(-1, 2, 1),), first_step)


class Forgetting(hetnet.Callback):
    def on_epoch(self, run, line):
        if run.progress > 0.7:
            run.trainer.actor.heads[0].linear.weight.data.zero_()
            run.set(lrate=0)


class Stopping(hetnet.Callback):
    def on_epoch(self, run, line):
        run.stop()


@pytest.mark.parametrize(
    ("settings", "finding"),
    [
        ({}, None),
        ({"env_args": {"pay": 0}}, "no agent has had any reward in 6,400 steps"),
        ({"env_args": {"shown": False}}, r"the return of [45]\.\d+ is no better than random play's [45]"),
        ({"callbacks": [Forgetting]}, r"the return has fallen to [45]\.\d+, from (9|10)"),
        ({"schedule": {"lrate": "0:0:0:0.01"}}, "the return is still rising"),
        ({"env": Pennies, "total_steps": 512}, "the agents' rewards sum to zero"),
        ({"env": Pennies, "sides": {"odd": "agent_0", "even": "agent_1"}, "total_steps": 1280}, None),
    ],
    ids=["healthy", "no_reward", "blind", "fallen", "rising", "zero_sum", "sides"],
)
def test_a_run_says_what_is_wrong_and_nothing_else(settings, finding, capsys):
    hetnet.fit(**SMALL | {"env": Guess} | settings)
    found = re.findall(r"^Diagnosis: (.*)", capsys.readouterr().out, re.MULTILINE)
    assert [bool(re.match(finding, line)) for line in found] == ([True] if finding else []), found


def test_noise_on_a_level_curve_is_seldom_taken_for_trouble():
    draw, alarms = random.Random(0), 0
    for _ in range(300):
        returns = [min(10, epoch) + draw.gauss(0, 3) for epoch in range(50)]
        lines = [{"agent_return": value, "random_play": {"agent_return": 0}} for value in returns]
        alarms += diagnose(lines, finished=True, is_comparable=True) is not None
    assert alarms < 15


def test_a_vague_reference_does_not_hide_a_clear_gain():
    reference = {"agent_return": 17, "agent_return_sem": 20}
    for returns, is_found in [((20, 20, *[46] * 8), False), ([20] * 10, True)]:
        lines = [{"agent_return": value, "random_play": reference} for value in returns]
        assert bool(diagnose(lines, finished=True, is_comparable=True)) == is_found


@pytest.mark.parametrize(
    ("success_rate", "successes", "episodes", "is_found"), [(1, 5, 32, False), (0.2, 5, 32, True), (0.5, 0, 2, True)]
)
def test_a_team_that_succeeds_more_than_random_play_has_learned(success_rate, successes, episodes, is_found):
    reference = {"agent_return": 41, "agent_return_sem": 8, "successes": successes, "judged_episodes": episodes}
    lines = [{"agent_return": 42, "success_rate": success_rate, "random_play": reference}] * 10
    assert bool(diagnose(lines, finished=True, is_comparable=True)) == is_found


def test_returns_under_a_curriculum_are_not_compared():
    lines = [{"agent_return": value} for value in (1, 9, 9, 9, 9, 9, 9, 9, 1, 1)]
    assert "fallen" in diagnose(lines, True, is_comparable=True) and not diagnose(lines, True, is_comparable=False)


def test_before_any_episode_has_ended_the_terminal_and_tensorboard_show_how_it_goes(capsys):
    run = hetnet.fit(**SMALL | {"total_steps": 10**5}, env_name="Pendulum-v1", callbacks=[Stopping])
    [line], out = run.metrics, capsys.readouterr().out
    assert line["episodes"] == 0 and -17 < line["reward_per_step"] == -line["reward_size"] < 0
    assert re.search(r"no episodes .* reward/step -\d.*explained variance .*KL .*clipped \d+%, saturated \d+%", out)
    reference = line["random_play"]
    assert f"reward/step {reference['reward_per_step']:.3g}" in out
    tags = {f"diagnosis/{name}" for name in ("reward_per_step", "explained_variance", "clipped_share")}
    tags |= {"diagnosis/saturated_share", "loss/approx_kl", "random_play/reward_per_step"}
    assert tags < set(EventAccumulator(str(run.dir)).Reload().Tags()["scalars"])


def test_random_play_scores_what_it_should():
    run = hetnet.fit(**SMALL | {"total_steps": 10**6}, env=Guess, callbacks=[Stopping])
    expected = {"reward_per_step": 0.5, "agent_return": 5, "agent_return_sem": (10 / 4 / 32) ** 0.5}
    assert run.metrics[0]["random_play"] == pytest.approx(expected, rel=0.3)


def test_random_play_counts_its_successes():
    class Judged(Guess):
        def step(self, action):
            observation, reward, ended, *_ = super().step(action)
            return observation, reward, ended, False, {"success": bool(reward)} if ended else {}

    run = hetnet.fit(**SMALL | {"total_steps": 10**6}, env=Judged, callbacks=[Stopping])
    reference = run.metrics[0]["random_play"]
    assert reference["judged_episodes"] == 32 and 8 <= reference["successes"] <= 24  # 3 deviations of a fair coin


def test_the_explained_variance_is_that_of_the_value_targets():
    trainer = hetnet.Trainer(hetnet.Config(**TINY))
    batch, stat = trainer.run_batch(0)
    advantage = torch.randn_like(batch.returns)
    batch = batch._replace(advantage=advantage, returns=7 + 2 * advantage)
    assert trainer.algorithm.batch_metrics(batch)["explained_variance"] == pytest.approx(0.75)
    assert -1 <= stat["figures"]["explained_variance"]["sum"] <= 1
