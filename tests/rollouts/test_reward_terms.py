"""Reward terms of the user's own."""

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

import hetnet
from processes import PLAIN, TINY
from toy_envs import Constant

SHORT = TINY | {"total_steps": 96, "epoch_size": 1, "optimizer": "sgd", "minibatches": 1, "comm_passes": 1}


class Toll(hetnet.RewardTerm):
    def forward(self, rollout):
        return rollout.reward - 0.25


class Doubled(hetnet.RewardTerm):
    def forward(self, rollout):
        return rollout.reward.mul_(2)


class Level(hetnet.RewardTerm):
    """Its one parameter learns the value 3, and its buffer counts batches."""

    recordable = True

    def __init__(self, team, settings):
        super().__init__(team, settings)
        self.level = nn.Parameter(torch.zeros(()))
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, rollout):
        self.batches += 1
        return rollout.reward

    def losses(self, rollout):
        return {"level": (self.level - 3).square() / 2}


@pytest.mark.parametrize("algo", ["ppo", "qmix"])
def test_a_term_is_learned_from_as_a_built_in_cost_is_and_logs_keep_the_environments_return(algo):
    own, built_in = (
        hetnet.fit(**SHORT | PLAIN, algo=algo, max_steps=3, **how)
        for how in ({"reward_terms": [Toll]}, {"step_cost": 0.25})
    )
    torch.testing.assert_close(own.policy.trained.weights, built_in.policy.trained.weights, atol=1e-4, rtol=1e-3)
    assert own.metrics[-1]["figures"]["reward_from_Toll"] == pytest.approx(-0.25)
    assert -0.15 - 1e-6 <= own.metrics[-1]["agent_return"] <= 0


def test_terms_apply_in_order_after_the_built_in_ones():
    config = hetnet.Config(**TINY, step_cost=0.5)
    for terms, expected in [([Toll, Doubled], 0.5), ([Doubled, Toll], 0.75)]:
        trainer = hetnet.Trainer(config, lambda: Constant(True), reward_terms=terms)
        assert trainer.collector.collect_rollout(3)[0].reward.unique().tolist() == [expected]


def test_the_next_observation_at_an_episodes_end_is_its_final_one():
    rollout, _ = hetnet.Trainer(hetnet.Config(**TINY, max_steps=2, dim=9)).collector.collect_rollout(3)
    now, then = rollout.observation, rollout.next_observation
    assert torch.equal(then.features[0][0], now.features[0][1])
    assert now.new_life[2].all() and not then.new_life[1].any()


@pytest.mark.sampled(1)
@pytest.mark.parametrize("others", [{"algo": "a2c", "nprocesses": 2}, {"algo": "vdn", "replay_steps": 64}], ids=str)
def test_its_loss_takes_one_step_a_batch_changes_nothing_else_and_outlasts_a_resume(others):
    settings = SHORT | others | {"lrate": 0.1, "lr_schedule": "constant", "max_grad_norm": 0, "entr_final": None}
    first = hetnet.fit(**settings, reward_terms=[Level])
    learned = dict(first.policy.trained.weights)
    assert learned.pop("reward_terms.users.Level.level") == pytest.approx(3 * (1 - 0.9**3))
    assert learned.pop("reward_terms.users.Level.batches") == 3
    torch.testing.assert_close(learned, hetnet.fit(**settings).policy.trained.weights, atol=0, rtol=0)
    with pytest.raises(hetnet.BadInputError, match=r"Level.*trust_code"):
        hetnet.fit(resume=first.dir, total_steps=128)
    resumed = hetnet.fit(resume=first.dir, total_steps=128, trust_code=True)
    assert resumed.metrics[-1]["losses"]["level"] == pytest.approx((3 * 0.9**3) ** 2 / 2)
    assert resumed.policy.trained.weights["reward_terms.users.Level.batches"] == 4


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        ({"forward": hetnet.RewardTerm.forward}, "must define forward"),
        ({"forward": lambda self, rollout: rollout.reward[0]}, r"\[time, envs, agents\]"),
        ({"forward": lambda self, rollout: None}, "returned NoneType"),
        ({"losses": lambda self, rollout: {"level": self.level.detach() + 1}}, "no gradient"),
        ({"losses": lambda self, rollout: {"entropy": self.level}}, "the name entropy"),
    ],
)
def test_a_faulty_term_is_refused_before_the_run(functions, cause):
    with pytest.raises(hetnet.BadInputError, match=f"^Mine.*{cause}"):
        hetnet.fit(**SHORT, reward_terms=[type("Mine", (Level,), functions)])


class Walk(gymnasium.Env):
    """It observes its step, and ends after 2 or 3: by a termination or by a truncation."""

    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length, self.terminates = 0, self.np_random.integers(2, 4), self.np_random.random() < 0.5
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        return np.float32([self.time]), 0.0, over and self.terminates, over and not self.terminates, {}


@pytest.mark.parametrize("settings", [{}, {"own_weights": True, "finite_horizon": True}], ids=str)
def test_so_it_is_in_an_outside_environment_however_its_episodes_end(settings):
    trainer = hetnet.Trainer(hetnet.Config(**PLAIN, **settings), Walk, reward_terms=[Toll])
    rollout, _ = trainer.collector.collect_rollout(9)
    assert rollout.terminated.any() and (settings or rollout.truncated.any())
    assert torch.equal(rollout.next_observation.features[0], rollout.observation.features[0] + 1)


def test_a_callback_may_freeze_a_term():
    class Freeze(hetnet.Callback):
        def on_epoch(self, run, line):
            run.trainer.algorithm.reward_terms.requires_grad_(False)

    run = hetnet.fit(**SHORT, lrate=0.1, max_grad_norm=0, reward_terms=[Level], callbacks=[Freeze])
    assert run.policy.trained.weights["reward_terms.users.Level.level"] == pytest.approx(0.3)
