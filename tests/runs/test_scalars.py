"""Named scalars, and what else a callback may change."""

import pytest
import torch
from torch import nn

import hetnet
from hetnet.evaluation.policy import load_policy
from hetnet.settings.schedules import Clock, Steering, scalars_at
from processes import PLAIN, TINY
from sweep_files import read_trials

SHORT = TINY | {"total_steps": 128, "epoch_size": 1, "optimizer": "sgd", "minibatches": 1, "max_grad_norm": 0}


def callback(on_start=lambda run: None, on_epoch=lambda run, line: None):
    methods = {"on_start": staticmethod(on_start), "on_epoch": staticmethod(on_epoch)}
    return {"callbacks": [type("Mine", (hetnet.Callback,), methods)]}


def weights(**settings):
    return hetnet.fit(**SHORT | settings).policy.trained.weights


class Shifted(hetnet.Method):
    def read_out(self, features):
        return features + self.scalars["shift"]


@pytest.mark.parametrize(
    ("name", "value", "others"),
    [
        *[(name, 0.5, {}) for name in ("entr", "value_coeff", "gamma", "gae_lambda", "mean_ratio", "worst_ratio")],
        *[(name, 0.001, {"minibatches": 2}) for name in ("step_cost", "comm_cost", "clip_ratio", "max_grad_norm")],
        ("lrate", 0.1, {"lr_schedule": "constant"}),
        *[(name, 0.3, {"algo": "vdn", "replay_steps": 64, "replay_batch": 8}) for name in ("td_lambda", "target_rate")],
    ],
    ids=str,
)
@pytest.mark.sampled(5)
def test_a_setting_on_a_level_schedule_trains_as_that_setting_does(name, value, others):
    short = PLAIN | others | {"total_steps": 32, "hid_size": 4, "comm_passes": 1, "rollout_steps": 2}
    expected = weights(**short | {name: value})
    torch.testing.assert_close(weights(**short, schedule={name: f"{value}:{value}"}), expected, atol=0, rtol=0)


def test_scalars_are_logged_and_reach_a_resumed_run_and_a_saved_policy():
    def set_once(run, line):
        if line["epoch"] == 2:
            run.set(shift=0.25, entr=torch.tensor(0.5))

    run = hetnet.fit(**SHORT, model=Shifted, schedule={"shift": "0:4", "lrate": "0.4:0"}, **callback(on_epoch=set_once))
    assert [line["scalars"]["shift"] for line in run.metrics] == [0, 1, 0.25, 0.25]
    assert [line["lrate"] for line in run.metrics] == pytest.approx([0.4, 0.3, 0.2, 0.1])
    actor = (policy := load_policy(run.dir, Shifted)).actor_for(policy.team, policy.config)
    assert actor.method.read_out(torch.zeros(1)).item() == 0.25
    resumed = hetnet.fit(resume=run.dir, model=Shifted, total_steps=160, callbacks=[])
    assert resumed.metrics[-1]["scalars"] == pytest.approx({"shift": 0.25, "entr": 0.5, "lrate": 0.08, "novelty": 0})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": Shifted}, "the scalar shift has no value; give it one with --schedule"),
        ({"model": Shifted, "schedule": {"shift": 1, "shfit": 1}}, "shfit, which nothing has read.*shift"),
        ({"schedule": {"learning_rate": "1:0"}}, "learning_rate, which nothing has read"),
        ({"schedule": {"epsilon": "1:0"}}, "epsilon, which nothing has read"),
        ({"schedule": {"hid_size": "8:16"}}, "hid_size cannot change during a run"),
        ({"schedule": {"entr": "0.1:-1"}}, "entr is -1"),
        ({"schedule": {"gamma": "0.9:1"}, "finite_horizon": False}, "needs --finite_horizon"),
        ({"schedule": {"entr": "a:b"}}, "START:END"),
        (callback(lambda run: run.set(entr=float("nan"))), "must be a finite number"),
        (callback(lambda run: run.set(beta=None)), "no value"),
        (callback(lambda run: setattr(run.trainer.algorithm, "settings", run.config.replace(entr=1))), r"run\.set"),
    ],
)
def test_a_scalar_that_cannot_work_is_refused(settings, cause):
    with pytest.raises(hetnet.BadInputError, match=cause):
        hetnet.fit(**SHORT | settings)


def test_a_callback_that_sets_what_nothing_reads_is_told_once(caplog):
    hetnet.fit(**SHORT, **callback(lambda run: run.set(entropy=0.1)))
    assert caplog.text.count("a callback has set entropy, which nothing has read") == 1


def set_rate(run):
    run.trainer.optimizer.param_groups[0]["lr"] = 0.0


def hook(run):
    for param in run.trainer.actor.parameters():
        param.register_hook(torch.zeros_like)


def freeze(run):
    run.trainer.actor.requires_grad_(False)


@pytest.mark.parametrize(
    ("change", "workers"),
    [
        (set_rate, {"nprocesses": 1}),
        (set_rate, {"nprocesses": 2, "strategy": "hogwild"}),
        (set_rate, {"worker_max_batches": 9}),
        (hook, {"nprocesses": 1}),
        (hook, {"nprocesses": 2}),
        (freeze, {"nprocesses": 2}),
    ],
)
def test_a_rate_a_gradient_hook_or_a_frozen_weight_takes_effect_in_every_worker(change, workers):
    history = []

    def watch(run, line):
        history.append(nn.utils.parameters_to_vector(run.trainer.actor.parameters()).detach())
        if line["epoch"] == 2:
            change(run)

    hetnet.fit(**SHORT | workers, **callback(on_epoch=watch))
    assert not torch.equal(history[0], history[1]) and torch.equal(history[1], history[-1])


def test_a_gradient_hook_sees_the_mean_over_all_workers_until_it_is_removed():
    seen, handles, biases = [], [], []

    def start(run):
        handles.append(run.trainer.actor.heads[0].linear.bias.register_hook(lambda grad: seen.append(grad.clone())))

    def watch(run, line):
        biases.append(run.trainer.actor.heads[0].linear.bias.detach().clone())
        handles[0].remove()

    hetnet.fit(**SHORT | {"nprocesses": 2}, lrate=0.5, **callback(start, watch))
    [gradient] = seen
    torch.testing.assert_close(biases[0], -0.5 * gradient)  # it starts at zero


def test_a_gradient_hook_is_refused_where_workers_step_by_themselves():
    with pytest.raises(hetnet.BadInputError, match="the callback Mine changed"):
        hetnet.fit(**SHORT | {"nprocesses": 2}, strategy="downpour", **callback(hook))


def test_a_callback_may_run_the_networks():
    def probe(run, line):
        actor, observation = run.trainer.actor, run.trainer.collector.observation
        actor.act(observation, actor.initial_memory(len(observation.new_life)))

    radio = {"nprocesses": 2, "comm_delay": 1, "comm_range": 2}
    assert len(hetnet.fit(**SHORT | radio, **callback(on_epoch=probe)).metrics) == 4


def test_a_curriculum_is_a_scalar_but_never_changes_a_setting_of_its_name():
    config = hetnet.Config(env_name="CartPole-v1", gamma=0.5, curriculum={"gamma": "0:1", "wind": "0.0:8.0"})
    assert [scalars_at(config, None, Clock(0, 0.25))[name] for name in ("gamma", "wind")] == [0.5, 2]
    assert scalars_at(config, None, Clock(0, 0.25), Steering({"wind": 7}))["wind"] == 7


def test_a_callback_cannot_change_the_task_of_one_worker_alone():
    with pytest.raises(hetnet.BadInputError, match=r"changed env\['max_steps'\].*run\.set_options"):
        hetnet.fit(**SHORT | {"nprocesses": 2}, **callback(lambda run: setattr(run.trainer.env, "max_steps", 2)))


class Loud(hetnet.Method):
    gain = 1.0

    def read_out(self, features):
        return self.gain * features


class TurningUp(hetnet.PPO):
    def before_rollout(self):
        self.actor.method.gain = 1 + self.progress


@pytest.mark.parametrize(
    "how",
    [{"algo": TurningUp}, callback(lambda run: setattr(run.trainer.actor.method, "gain", 2.0))],
    ids=["algo", "callback"],
)
def test_a_change_that_the_saved_policy_would_lack_is_refused_even_with_one_worker(how):
    with pytest.raises(hetnet.BadInputError, match=r"method\.gain .*saved polic"):
        hetnet.fit(**SHORT, model=Loud, **how)


def test_changing_what_was_read_leaves_the_scalar_alone():
    class Doubling(hetnet.RewardTerm):
        recordable = True

        def forward(self, rollout):
            bonus = self.scalars["bonus"]
            bonus *= 2
            return rollout.reward + bonus

    run = hetnet.fit(**SHORT, reward_terms=[Doubling], schedule={"bonus": 1})
    assert [line["figures"]["reward_from_Doubling"] for line in run.metrics] == pytest.approx([2] * 4)


def test_a_torch_scheduler_replaces_the_default_decay():
    schedulers = []

    def start(run):
        schedulers.append(torch.optim.lr_scheduler.StepLR(run.trainer.optimizer, 3, 0.1))

    run = hetnet.fit(**SHORT, lrate=0.01, **callback(start, lambda run, line: schedulers[0].step()))
    assert [line["lrate"] for line in run.metrics] == pytest.approx([0.01, 0.01, 0.01, 0.001])


def test_a_sweep_varies_one_scalar_and_keeps_the_others():
    trials = read_trials({"base": {"schedule": {"entr": "1:0"}}, "grid": {"schedule.beta": [0.5, "0:1"]}})
    assert [trial.config.schedule for trial in trials] == [{"entr": "1:0", "beta": beta} for beta in (0.5, "0:1")]


def test_a_hook_that_nothing_calls_is_pointed_out(caplog):
    misnamed = type("Mine", (hetnet.Callback,), {"on_epoch_end": lambda self, run, line: None})
    extended = type("Extra", (hetnet.QMIX,), {"losses": lambda self, batch, scores: {}})
    hetnet.fit(**SHORT, algo=extended, callbacks=[misnamed])
    assert [message.split()[1] for message in caplog.messages] == ["Mine.on_epoch_end", "Extra.losses"]
