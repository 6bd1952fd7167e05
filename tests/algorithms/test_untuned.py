"""PPO's defaults: the parts that take the place of tuning, and the probes that each of them is there for."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

import hetnet
import probes
from hetnet.algorithms.regulating import regulate_entropy, regulate_rate
from hetnet.networks.heads import ActionHead
from hetnet.rollouts import novelty
from hetnet.settings.schedules import Steering
from processes import TINY
from toy_envs import AnySpaces

QUICK = {"nprocesses": 1, "eval_every": 0, "save_every": 0}


@pytest.mark.parametrize(
    ("probe", "steps"),
    [
        (probes.Lock, 6e4),
        pytest.param(probes.Recall, 4e5, marks=pytest.mark.slow),
        pytest.param(probes.Investing, 4e5, marks=pytest.mark.slow),
        pytest.param(probes.Asking, 4e5, marks=pytest.mark.slow),
    ],
)
def test_the_defaults_solve_each_probe_and_nothing_is_diagnosed(probe, steps, capsys):
    run, known = hetnet.fit(env=probe, total_steps=steps, **QUICK), probe(1, torch.device("cpu"))
    reached = hetnet.evaluate_policy(run.policy, 200)["agent_return"]
    assert (reached - known.random) / (known.best - known.random) > 0.9
    assert "Diagnosis" not in capsys.readouterr().out


def test_the_novelty_bonus_equals_a_plain_loop(monkeypatch):
    monkeypatch.setattr(torch, "randint", lambda count, shape, device: torch.arange(count))
    observations, active = torch.randn(4, 3, 2, 3), (torch.rand(4, 3, 2) < 0.7).float()
    observations[..., 2] = 1e6 + 0.1  # a feature that never varies says nothing
    observations[active == 0] = 500  # and neither does an absent agent
    rows = observations[active > 0][:, :2].numpy()
    rows = (rows - rows.mean(0)) / rows.std(0)
    bonus = np.array([-math.log(sum(1 / (((x - y) ** 2).mean() + novelty.NEAR) for y in rows)) for x in rows])
    found = novelty.novelty_bonus(observations, active)
    assert found[active > 0].numpy() == pytest.approx((bonus - bonus.mean()) / bonus.std(), abs=1e-3)
    assert not found[active == 0].any()


def test_observations_that_are_all_alike_get_no_bonus():
    assert not novelty.novelty_bonus(torch.full((5, 7, 1, 3), 0.3), torch.ones(5, 7, 1)).any()


def test_the_bonus_is_learned_from_while_it_lasts_and_is_never_logged_as_reward():
    run = hetnet.fit(**TINY, env=probes.Recall, num_epochs=5)
    assert [line["scalars"]["novelty"] for line in run.metrics] == pytest.approx([0.25, 0.125, 0, 0, 0])
    assert run.metrics[0]["reward_size"] == 0  # nobody is asked before step 40
    returns = []
    for weight in (0, 1):
        torch.manual_seed(0)
        trainer = hetnet.Trainer(hetnet.Config(**TINY, gamma=0, novelty=weight))
        returns.append(trainer.run_batch(0)[0].returns)
    bonus = returns[1] - returns[0]
    assert bonus.square().mean().sqrt().item() == pytest.approx(returns[0].abs().mean().item(), rel=1e-3)


@pytest.mark.parametrize("env", ["probes:Investing", "Pendulum-v1", "mpe2.simple_v3", "vmas/dispersion"])
@pytest.mark.parametrize("own_weights", [False, True])
@pytest.mark.sampled(3)
def test_episodes_of_one_length_are_staggered_and_only_whole_ones_are_counted(env, own_weights):
    options = {"probes:Investing": {"steps": 12}, "Pendulum-v1": {"max_episode_steps": 12}}
    options |= {"mpe2.simple_v3": {"max_cycles": 12}, "vmas/dispersion": {"max_steps": 12, "n_agents": 2}}
    settings = TINY | {"env_name": env, "env_args": options[env], "num_envs": 24, "own_weights": own_weights}
    trainer, steps, episodes = hetnet.Trainer(hetnet.Config(**settings)), 0, 0
    for _ in range(9):
        batch, stat = trainer.run_batch(0)
        assert (batch.inputs.observation.new_life.all(-1) == (batch.elapsed == 0)).all()
        steps, episodes = steps + stat["episode_steps"], episodes + stat["episodes"]
    assert steps == 12 * episodes > 0
    phases = batch.elapsed[0].long().bincount(minlength=12)
    assert phases[::4].min() >= 3 and phases[::4].sum() == 24
    if env == "probes:Investing":  # which shows the time, so the environments have really restarted
        assert (batch.inputs.observation.features[0][:, :, 0, 0] == batch.elapsed).all()


def stat_with(family, name, mean):
    return {family: {name: {"sum": 10 * mean, "count": 10}}}


def test_the_rate_falls_while_the_kl_is_too_high_and_never_passes_its_schedule():
    steering, config = Steering(), hetnet.Config(max_kl=0.02)
    for _ in range(60):  # here the KL is the square of the rate, times 2
        steering = regulate_rate(steering, stat_with("figures", "approx_kl", 2 * steering.rate_factor**2), config)
    assert steering.rate_factor == pytest.approx(0.1)
    for _ in range(60):
        steering = regulate_rate(steering, stat_with("figures", "approx_kl", 0), config)
    assert steering.rate_factor == 1


def test_the_entropy_weight_rises_until_the_floor_holds_and_lets_go_at_the_end():
    steering, config = Steering(), hetnet.Config(min_entropy=0.5)
    steering = regulate_entropy(steering, stat_with("losses", "entropy", 2), config, 0)
    for progress, expected in [(0.4, 50), (0.8, 1)]:  # here the entropy is a hundredth of the factor
        for _ in range(80):
            entropy = stat_with("losses", "entropy", steering.entropy_factor / 100)
            steering = regulate_entropy(steering, entropy, config, progress)
        assert steering.entropy_factor == pytest.approx(expected)


def test_the_regulators_reach_the_optimizer_and_the_loss_and_a_resume_keeps_them():
    settings = TINY | {"max_kl": 1e-12, "min_entropy": 1, "lrate": 0.1, "lr_schedule": "constant", "entr": 0.01}
    settings |= {"entr_final": 0.01, "novelty": 0}
    config, rates = hetnet.Config(**settings), []
    with hetnet.MultiProcessTrainer(config, lambda: hetnet.Trainer(config)) as strategy:
        for _ in range(3):
            strategy.train_batch(0)
            rates.append(strategy.trainer.optimizer.param_groups[0]["lr"])
        assert rates == [0.1, 0.05, 0.025] and strategy.trainer.scalars.number("entr") > 0.01
        state, steering = strategy.state_dict(), strategy.job.steering
    with hetnet.MultiProcessTrainer(config, lambda: hetnet.Trainer(config)) as strategy:
        strategy.load_state_dict(state)
        assert strategy.job.steering == steering


def test_a_mean_beyond_its_bounds_is_drawn_back_and_an_unbounded_one_is_left():
    space = spaces.Box(np.float32([-2, -np.inf]), np.float32([2, np.inf]))
    assert ActionHead(space, 1).overshoot(torch.tensor([[-3.0, 9], [0.5, 0]])).tolist() == [[2, 0], [0, 0]]
    trainer = hetnet.Trainer(hetnet.Config(**TINY), lambda: AnySpaces(spaces.Discrete(1), space))
    layer = trainer.actor.heads[0].linear
    layer.weight.data.zero_()
    layer.bias.data.fill_(11)
    batch, stat = trainer.run_batch(0)
    assert stat["figures"]["saturated_share"] == {"sum": 1, "count": 1}
    loss = trainer.algorithm.update(batch).losses["bounds_loss"].mean()
    assert torch.autograd.grad(loss, layer.bias)[0].tolist() == pytest.approx([0.1 * 2 * 10, 0])


@pytest.mark.parametrize(("critic", "hears"), [("joint", True), ("separate", False)])
def test_with_no_state_the_joint_critic_reads_the_teammates(critic, hears):
    trainer = hetnet.Trainer(hetnet.Config(**TINY, critic=critic), probes.Asking)
    batch = trainer.run_batch(0)[0]
    seen = batch.inputs.observation.features[0].clone().requires_grad_()
    values = trainer.algorithm.critic([], batch.inputs.observation._replace(features=(seen,)), batch.elapsed)
    assert bool(torch.autograd.grad(values[..., 0].sum(), seen)[0][:, :, 1:].any()) == hears


def test_what_the_user_gives_wins_and_the_batch_keeps_its_size():
    def outside(**settings):
        return hetnet.Config(env_name="CartPole-v1", **settings)

    assert outside().max_kl and outside().min_entropy
    assert not outside(lrate=0.01).max_kl and not outside(entr=0.1).min_entropy
    assert outside(lrate=0.01, max_kl=0.1).max_kl == 0.1
    assert {outside(**given).batch_steps for given in ({}, {"num_envs": 128}, {"rollout_steps": 32})} == {2048}
    assert [hetnet.Config(total_steps=steps).batch_steps for steps in (1e6, 8e6, 1e9)] == [2048, 8192, 16384]
    for other in ({"algo": "a2c"}, {"algo": "qmix"}, {"ic3net": True}, {"strategy": "hogwild"}, {"config": "pcp"}):
        config = hetnet.Config(**other)
        assert not (config.novelty or config.max_kl or config.min_entropy or config.stagger or config.dot_attention)


@pytest.mark.slow
def test_a_rate_that_is_given_on_a_resume_is_followed_exactly():
    settings = TINY | {"lr_schedule": "constant", "ppo_epochs": 20}
    held_down = hetnet.fit(**settings, num_epochs=1)
    assert held_down.metrics[-1]["lrate"] < held_down.config.lrate
    resumed = hetnet.fit(resume=held_down.dir, num_epochs=2, lrate=0.5)
    assert resumed.metrics[-1]["lrate"] == 0.5 and resumed.config.min_entropy
