import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

import hetnet
from hetnet.algorithms import losses
from hetnet.algorithms.returns import discounted_so_far, generalized_advantages, time_baseline
from hetnet.distributed.protocol import MOMENTS, SharedState
from hetnet.networks.heads import ActionHead
from hetnet.rollouts.reward_terms import mix_rewards
from hetnet.settings.schedules import Clock, Steering
from processes import PLAIN, TINY
from toy_envs import Constant, Patience, Relay, Unequal
from toy_networks import scramble

SILENT = PLAIN | {"model": "independent"}  # faster, for tests in which messages play no part


@pytest.mark.parametrize("gae_lambda", [0.0, 0.6, 1.0])
def test_advantages_equal_the_weighted_sum_of_errors(gae_lambda):
    reward, value, next_value = torch.randn(3, 7, 20, 1, dtype=torch.float64)
    terminated, truncated = torch.rand(2, 7, 20, 1) < 0.2
    found = generalized_advantages(reward, value, next_value, terminated, truncated, 0.9, gae_lambda)
    for start in range(7):
        for env in range(20):
            total = 0.0
            for t in range(start, 7):
                error = reward[t, env] + (0 if terminated[t, env] else 0.9 * next_value[t, env]) - value[t, env]
                total += (0.9 * gae_lambda) ** (t - start) * error.item()
                if terminated[t, env] or truncated[t, env]:
                    break
            assert found[start, env].item() == pytest.approx(total, abs=1e-6)


def test_the_scale_of_returns_comes_from_rewards_alone():
    new_life = torch.tensor([False, False, True])
    assert discounted_so_far(torch.tensor([1.0, 2.0, 4.0]), new_life, torch.tensor(8.0), 0.5).tolist() == [5, 4.5, 4]
    added = []
    for scale in (0.1, 10):
        torch.manual_seed(0)
        trainer = hetnet.Trainer(hetnet.Config(**TINY))
        scramble(trainer.algorithm.critic, scale)
        added.append(trainer.run_batch(0)[1][MOMENTS].tolist())
    assert added[0] == added[1]


def test_rewards_mix_over_the_agents_that_acted():
    mixed = mix_rewards(torch.tensor([1.0, 3.0, 50.0]), torch.tensor([1.0, 1.0, 0.0]), 0.5)
    assert mixed[:2].tolist() == [1.5, 2.5]


def test_the_worst_reward_is_that_of_an_agent_that_acted():
    reward, active = torch.tensor([[1.0, 5.0, -50.0]] * 2), torch.tensor([[1.0, 1.0, 0.0], [0.0, 0.0, 0.0]])
    mixed = mix_rewards(reward, active, 0.25, 0.5)
    assert mixed[0, :2].tolist() == [(1.5 + 1) / 2, (4.5 + 1) / 2] and mixed.isfinite().all()


@pytest.mark.parametrize(("progress", "ratio"), [(0, 0), (0.1, 0.2), (0.9, 0.8)])
def test_the_worst_ratio_rises_over_its_warmup(progress, ratio):
    returns = []
    for settings in ({"worst_ratio": ratio}, {"worst_ratio": 0.8, "worst_warmup": 0.4}):
        torch.manual_seed(0)
        trainer = hetnet.Trainer(hetnet.Config(**TINY, **settings, gamma=0, dim=2))
        trainer.adopt(SharedState(0, Clock(0, progress), trainer.moments(), Steering()))
        returns.append(trainer.run_batch(0)[0].returns)
    torch.testing.assert_close(*returns)


def test_a_team_that_learns_from_its_worst_reward_is_paid_only_once_all_have_finished():
    sizes = {"num_envs": 64, "rollout_steps": 20, "dim": 2}
    trainer = hetnet.Trainer(hetnet.Config(**PLAIN | sizes, env_name="predator_prey", worst_ratio=1, gamma=0))
    batch, _ = trainer.run_batch(0)
    solved = batch.inputs.observation.new_life[1:]
    torch.testing.assert_close(batch.returns[:-1], torch.where(solved, 0, -0.05))


@pytest.mark.parametrize("extreme", [0.0, 1 - 2**-24])
def test_no_random_number_draws_a_forbidden_action(extreme, monkeypatch):
    head = scramble(ActionHead(spaces.Discrete(7), 4), 2)
    allowed = torch.rand(5000, 7) < 0.5
    allowed[:, 3] = True
    monkeypatch.setattr(torch, "rand_like", lambda like: torch.full_like(like, extreme))
    assert allowed.gather(1, head.sample(head(torch.randn(5000, 4), allowed), greedy=False)).all()


def test_ppo_clips_only_the_gain_and_starts_as_a2c():
    log_prob = torch.tensor([2.0, 2.0, 0.5, 0.5]).log().requires_grad_()
    advantage = torch.tensor([1.0, -1.0, 1.0, -1.0])
    assert losses.clipped_surrogate_loss(log_prob, torch.zeros(4), advantage, 0.2).tolist() == pytest.approx(
        [-1.2, 2, -0.5, 0.8]
    )
    both = (
        losses.clipped_surrogate_loss(log_prob, log_prob.detach(), advantage, 0.2),
        losses.policy_gradient_loss(log_prob, advantage),
    )
    torch.testing.assert_close(*(torch.autograd.grad(own.sum(), log_prob) for own in both))


def test_a2c_through_the_rollouts_graph_equals_ppo_which_recomputes_it():
    gradients = []
    for algo in ("a2c", "ppo"):
        torch.manual_seed(0)
        trainer = hetnet.Trainer(hetnet.Config(**PLAIN, algo=algo, max_steps=3))
        scramble(trainer.algorithm)
        trainer.compute_grad(trainer.run_batch(0)[0])
        gradients.append([param.grad for param in trainer.params])
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_action_scores_equal_torchs_distributions():
    head = scramble(ActionHead(spaces.Tuple([spaces.Box(-1, 3, (2,)), spaces.Discrete(3)]), 4))
    outputs = head(torch.randn(4).expand(20_000, 4), None)
    sample = head.sample(outputs, greedy=False)
    choice = torch.distributions.Categorical(logits=outputs[:, :3])
    numbers = torch.distributions.Normal(outputs[:, 3:], head.log_deviation.exp())
    log_prob, entropy = head.score(outputs, sample)
    torch.testing.assert_close(log_prob, choice.log_prob(sample[:, 0]) + numbers.log_prob(sample[:, 1:]).sum(1))
    torch.testing.assert_close(entropy, choice.entropy() + numbers.entropy().sum(1))
    torch.testing.assert_close(sample[:, 0].long().bincount() / 20_000, choice.probs[0], atol=0.015, rtol=0)
    torch.testing.assert_close(sample[:, 1:].std(0), numbers.scale[0], atol=0.03, rtol=0)


@pytest.mark.parametrize("terminate", [False, True])
@pytest.mark.sampled(1)
def test_truncation_bootstraps_and_termination_does_not(terminate):
    sizes = {"num_envs": 4, "rollout_steps": 7, "total_steps": 8000, "ppo_epochs": 2, "minibatches": 1, "lrate": 0.02}
    config = hetnet.Config(**SILENT | sizes, memory="none", last_action=False, gamma=0.9, gae_lambda=1)
    with hetnet.MultiProcessTrainer(config, lambda: hetnet.Trainer(config, lambda: Constant(terminate))) as trainer:
        while trainer.steps < config.total_steps:
            trainer.train_batch(0)
        batch, _ = trainer.trainer.run_batch(0)
    value = (batch.returns - batch.advantage).mean().item()
    # With termination, about the mean of the five steps' returns: 4.10, 3.44, 2.71, 1.9 and 1.
    assert value == pytest.approx(2.63 if terminate else 10, abs=0.4)


@pytest.mark.parametrize("algo", ["a2c", "ppo"])
@pytest.mark.parametrize("critic", ["per_agent", "separate"])
@pytest.mark.sampled(2)
def test_with_no_discount_a_late_2_beats_an_early_1(algo, critic):
    sizes = {"num_envs": 32, "rollout_steps": 8, "hid_size": 16, "total_steps": 16_000}
    run = hetnet.fit(hetnet.Config(**SILENT | sizes, algo=algo, critic=critic, gamma=1, lrate=0.01), env=Patience)
    assert hetnet.evaluate_policy(run.policy, 64)["team_return"] > 1.9


def test_with_no_discount_the_time_limit_ends_the_return_and_the_critic_reads_the_time():
    sizes = {"num_envs": 4, "rollout_steps": 5, "total_steps": 8000, "minibatches": 1, "lrate": 0.03}
    config = hetnet.Config(**SILENT | sizes, memory="none", last_action=False, gamma=1, gae_lambda=1)
    with hetnet.MultiProcessTrainer(config, lambda: hetnet.Trainer(config, Constant)) as trainer:
        while trainer.steps < config.total_steps:
            trainer.train_batch(0)
        batch, _ = trainer.trainer.run_batch(0)
    assert batch.returns[:, 0, 0].tolist() == pytest.approx([5, 4, 3, 2, 1])
    mean, deviation = trainer.trainer.algorithm.value_scale.units()
    # Every step looks alike, but for the time.
    torch.testing.assert_close(mean + deviation * batch.scores.value, batch.returns, atol=0.3, rtol=0)


def test_the_time_baseline_equals_a_plain_loop():
    advantage, active, elapsed = torch.randn(3, 9, 2), (torch.rand(3, 9, 2) < 0.7).float(), torch.randint(4, (3, 9))
    found, steps = time_baseline(advantage, active, elapsed), [(t, env) for t in range(3) for env in range(9)]
    for step in steps:
        for agent in range(2):
            alike = [
                other for other in steps if other != step and elapsed[other] == elapsed[step] and active[other][agent]
            ]
            expected = sum(advantage[other][agent].item() for other in alike) / (len(alike) + 4)
            assert found[step][agent].item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("mixing", [{"mean_ratio": 1}, {"worst_ratio": 1}, {"critic": "centralized"}, {"comm_cost": 1}])
def test_value_targets_are_scaled_by_the_rewards_that_are_learned_from(mixing):
    config = hetnet.Config(**TINY, **mixing, env_name="toy_envs:Unequal")
    with hetnet.MultiProcessTrainer(config, lambda: hetnet.Trainer(config, Unequal)) as strategy:
        algorithm = strategy.trainer.algorithm
        for _ in range(5):
            batch, _ = strategy.trainer.run_batch(0)
            assert algorithm.standardize(batch, algorithm.statistics(batch)).returns.abs().max() < 8
            strategy.train_batch(0)


def test_a_new_critics_outputs_do_not_reach_the_first_targets():
    targets = []
    for scale in (0.1, 10):
        torch.manual_seed(0)
        trainer = hetnet.Trainer(hetnet.Config(**TINY))
        scramble(trainer.algorithm.critic, scale)
        targets.append(trainer.run_batch(0)[0].returns)
    torch.testing.assert_close(*targets)


@pytest.mark.parametrize(("name", "counts"), [("comm_cost", [1024.0, 1024, 512]), ("step_cost", [1.0, 1, 1])])
def test_each_bit_or_step_costs_its_agent_in_learning_but_not_in_the_logs(name, counts):
    outcomes = []
    for cost in (0, 0.001):
        torch.manual_seed(0)
        batch, stat = hetnet.Trainer(hetnet.Config(**PLAIN, gamma=0, max_steps=2, **{name: cost})).run_batch(0)
        outcomes.append((batch.returns, stat["team_return"]))
    (free, logged), (charged, logged_with_cost) = outcomes
    torch.testing.assert_close(free - charged, 0.001 * torch.tensor(counts).expand_as(free))
    assert logged == logged_with_cost < 0


@pytest.mark.parametrize("settings", [{"nprocesses": 1}, {"nprocesses": 2}, {"nprocesses": 2, "strategy": "downpour"}])
@pytest.mark.sampled(1)
def test_the_first_metrics_are_not_those_of_the_lucky_episodes(settings):
    sizes = {"num_envs": 256, "rollout_steps": 5, "epoch_size": 1, "total_steps": 256 * 70}
    run = hetnet.fit(hetnet.Config(**SILENT | sizes | settings, random=True, dim=3, max_steps=30))
    true_rate, counted = hetnet.evaluate_policy(run.policy)["success_rate"], [x for x in run.metrics if x["episodes"]]
    assert 0.1 < true_rate < 0.7 and counted[0]["episodes"] >= 128
    assert counted[0]["success_rate"] == pytest.approx(true_rate, abs=0.13)


@pytest.mark.parametrize("rollout_steps", [1, 2, 3, 10])
def test_deaths_and_late_joins_on_and_off_a_rollouts_boundary(rollout_steps):
    config = hetnet.Config(**PLAIN | {"num_envs": 1, "rollout_steps": rollout_steps}, gamma=0.5, gae_lambda=0)
    trainer = hetnet.Trainer(config, lambda: Relay(length=5))
    trainer.algorithm.value_scale.scales[0].sums[:, 0] = torch.tensor([1.0, 0, 1])  # a mean of 0 and a deviation of 1
    # The critic's value is 10 + time.
    trainer.algorithm.critic.register_forward_hook(lambda _, inputs, value: inputs[1].features[0][..., 0] + 10)
    batches = [trainer.run_batch(0)[0] for _ in range(math.ceil(10 / rollout_steps))]
    active = torch.cat([batch.active for batch in batches])[:10, 0]
    returns = torch.cat([batch.returns for batch in batches])[:10, 0] * active
    assert active.T.tolist() == [[1, 1, 1, 1, 1] * 2, [1, 1, 0, 0, 0] * 2, [0, 0, 0, 1, 1] * 2]
    assert returns.T.tolist() == [[6.5, 7, 7.5, 8, 8.5] * 2, [6.5, 7, 0, 0, 0] * 2, [0, 0, 0, 8, 1] * 2]
    new_life = torch.cat([batch.inputs.observation.new_life for batch in batches])[:10, 0]
    assert new_life.T.tolist() == [[1, 0, 0, 0, 0] * 2, [1, 0, 0, 0, 0] * 2, [0, 0, 0, 1, 0] * 2]


def test_an_absent_agent_adds_no_loss():
    trainer = hetnet.Trainer(hetnet.Config(**TINY), Relay)
    scramble(trainer.algorithm)
    batch, _ = trainer.run_batch(0)
    absent = (batch.active == 0).float()
    spoiled = batch._replace(advantage=batch.advantage + 50 * absent, returns=batch.returns + 50 * absent)
    gradients = []
    for own in (batch, spoiled):
        trainer.optimizer.zero_grad()
        trainer.compute_grad(own)
        gradients.append([param.grad for param in trainer.params])
    assert absent.any()
    torch.testing.assert_close(*gradients)


def test_logged_metrics_equal_the_raw_environments():
    log = []

    class AfterTheCheck(hetnet.Callback):
        def on_start(self, run):
            log.clear()

    trainer_config = hetnet.Config(**TINY, total_steps=640)
    lines = hetnet.fit(trainer_config, env=lambda: Relay(log), callbacks=[AfterTheCheck]).metrics
    counted = [line for line in lines if line["episodes"]]
    episodes, steps, returns = (
        sum(line["episodes"] * line.get(key, 1) for line in counted) for key in (None, "episode_steps", "team_return")
    )
    # Episodes that began within the last 6 steps may still be held back. Each one's return is 2 x its steps + 5.
    assert len({length for length, _ in log}) == 3 and {total - 2 * length for length, total in log} == {5}
    assert len(log) - 8 <= episodes <= len(log) and returns == pytest.approx(2 * steps + 5 * episodes)
    assert 4 * (len(log) - episodes) <= sum(length for length, _ in log) - round(steps) <= 6 * (len(log) - episodes)


def test_normalizers_hold_the_statistics_of_the_agents_that_were_present():
    trainer = hetnet.Trainer(hetnet.Config(**TINY), Relay)
    seen = []
    for _ in range(3):
        batch, stat = trainer.run_batch(0)
        trainer.adopt(SharedState(0, Clock(0, 0.0), trainer.moments() + stat[MOMENTS], Steering()))
        seen.append(batch.inputs.observation.features[0][batch.active > 0])
    normalizer, seen = trainer.actor.encoders[0].encoder.normalizer, np.concatenate(seen)
    assert normalizer.mean.numpy() == pytest.approx(seen.mean(0))
    assert normalizer.deviation.tolist() == pytest.approx([seen[:, 0].std(), 1])  # the second column is constant


def test_random_play_learns_nothing():
    runs = [hetnet.fit(hetnet.Config(**PLAIN, random=True, total_steps=steps)) for steps in (32, 320)]
    weights = [{name: own for name, own in run.policy.trained.weights.items() if "scales" not in name} for run in runs]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert runs[1].metrics[-1]["entropy"] == pytest.approx((2 * math.log(5) + math.log(6)) / 3)


def test_a_finite_horizon_ends_the_discounted_return_and_is_the_default_of_a_game():
    config = hetnet.Config(**TINY | {"rollout_steps": 5}, gamma=0.5, gae_lambda=1, finite_horizon=True)
    trainer = hetnet.Trainer(config, Constant)
    moments = trainer.moments() + trainer.run_batch(0)[1][MOMENTS]
    trainer.adopt(SharedState(0, Clock(0, 0.0), moments, Steering()))  # the critic now has units
    assert trainer.run_batch(1)[0].returns[:, 0, 0].tolist() == pytest.approx([1.9375, 1.875, 1.75, 1.5, 1])
    game = hetnet.Config(sides={"a": "*"})
    assert game.finite_horizon and not game.replace(finite_horizon=False).finite_horizon


def test_a_diverging_critic_gets_one_warning(caplog):
    class Diverging(hetnet.PPO):
        def losses(self, batch, scores):
            return super().losses(batch, scores) | {"value_loss": scores.value * 0 + 1000}

    hetnet.fit(env=Constant, algo=Diverging, **PLAIN, total_steps=320)
    assert caplog.messages == [
        "warning: value_loss has grown to 1e+03; if episodes end at a time limit, try --finite_horizon"
    ]
