"""A user's controller as a baseline and by itself, and their action filter wherever a policy acts."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import controllers
import hetnet
from controllers import STEPS, Echo
from hetnet.__main__ import dispatch
from hetnet_envs.support.errors import EnvironmentFault
from processes import SUPPORT, TINY

ENV = "controllers:Echo"
SHORT = TINY | {"env_name": ENV, "total_steps": 128, "eval_every": 1, "eval_episodes": 8}


def test_luck_cancels_in_the_paired_difference():
    result = hetnet.evaluate_policy(controllers.Perfect, 40, Echo, baseline=controllers.TenOver)
    assert result["team_return_sem"] > 1
    assert result["team_return"] - result["baseline"]["team_return"] == pytest.approx(STEPS * 0.1, abs=1e-5)
    assert result["over_baseline"]["team_return"] == pytest.approx(STEPS * 0.1, abs=1e-5)
    assert result["over_baseline"]["team_return_sem"] < 1e-5


@pytest.mark.parametrize("controller", [controllers.Perfect, controllers.Reused])
def test_a_class_starts_each_episode_of_each_environment_afresh(controller):
    controllers.Reused.made = 0
    sides = {"own": ["dial"], "other": ["switch"]}
    run = hetnet.fit(
        **SHORT | {"eval_every": 0}, sides=sides, opponents={"other": controller}, info_metrics={"power": "sum"}
    )
    assert controllers.Reused.made < 20  # of over 20 episodes
    hetnet.evaluate_policy(run.policy, 1)
    assert (
        dispatch(
            ["evaluate", f"controllers:{controller.__name__}", "--env_name", ENV, "--episodes", "40", "--dump", "d.npz"]
        )
        == 0
    )
    dump = np.load("d.npz")
    assert dump["rewards"][:, 1] - dump["rewards"][:, 0] == pytest.approx(1, abs=1e-5)
    assert np.array_equal(dump["actions_dial"], dump["observations_dial"])


def test_the_baseline_is_in_every_result_and_leaves_the_policys_as_it_is(capsys):
    plain = hetnet.fit(**SHORT)
    for seed in (0, 1):
        run = hetnet.fit(**SHORT, seed=seed, baseline="controllers:Perfect", run_dir=f"with/{seed}")
        assert seed or [line["eval"]["team_return"] for line in run.metrics] == [
            line["eval"]["team_return"] for line in plain.metrics
        ]
    assert "the team is worse" in capsys.readouterr().out
    logged = EventAccumulator("with/1").Reload().Scalars("eval/baseline/agent_return")
    assert [event.value for event in logged] == pytest.approx(
        [line["eval"]["baseline"]["agent_return"] for line in run.metrics]
    )
    assert dispatch(["report", "with"]) == 0
    table = Path("report/table.md").read_text()
    assert "| baseline controllers:Perfect | 2 |" in table and "Return over baseline" in table


def test_a_saved_run_imports_its_scripts_only_when_they_are_named_again(caplog):
    run = hetnet.fit(**SHORT, baseline="controllers:constant", action_filter="controllers:at_most_ten")
    with pytest.raises(hetnet.BadInputError, match="name it again with --action_filter"):
        hetnet.evaluate_policy(hetnet.load_policy(run.dir), 2, Echo)
    with pytest.raises(hetnet.BadInputError, match="name it again with --action_filter"):
        hetnet.load_policy(run.dir).act(*Echo().reset(0))
    policy = hetnet.load_policy(run.dir, action_filter=controllers.at_most_ten)
    assert "baseline" not in hetnet.evaluate_policy(policy, 2, Echo) and "baseline is left out" in caplog.text
    assert "baseline" in hetnet.evaluate_policy(hetnet.load_policy(run.dir, trust_code=True), 2)
    assert hetnet.load_policy(run.dir, action_filter="none").act(*Echo().reset(0), greedy=True)["dial"] > 10


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("failing", r"controllers:failing failed for switch at step 1 \(controllers.py, line \d+\): KeyError: False$"),
        ("misfit", r"controllers:misfit gave dial the action \[1.0, 2.0\] at step 0, but its space is Box"),
        ("Echo", r"must be a function of \(agent, observation, info\)"),
    ],
)
def test_a_wrong_controller_gets_one_line_before_any_training(script, message):
    for setting in ("baseline", "imitate"):
        with pytest.raises(hetnet.BadInputError, match=message):
            hetnet.fit(**SHORT, **{setting: f"controllers:{script}"}, run_dir="run")
    assert not Path("run").exists()
    with pytest.raises((EnvironmentFault, hetnet.BadInputError), match=message):
        hetnet.evaluate_policy(f"controllers:{script}", 2, ENV)


def test_a_baseline_that_fails_late_costs_no_evaluation(caplog):
    calls = []

    def tiring(agent, observation, info):
        calls.append(agent)
        assert len(calls) < 30
        return controllers.constant(agent, observation, info)

    last = hetnet.fit(**SHORT, baseline=tiring).metrics[-1]["eval"]
    assert last["episodes"] == 8 and "baseline" not in last and "evaluating with no baseline" in caplog.text


@pytest.mark.sampled(1)
@pytest.mark.parametrize("more", [{"nprocesses": 2}, {"own_weights": True}])
def test_a_filter_with_state_decides_in_training_in_evaluation_and_in_act(more):
    run = hetnet.fit(**SHORT | more, action_filter=controllers.Ramp, info_metrics={"power": "sum"})
    for metrics in (run.metrics[-1], run.metrics[-1]["eval"]):
        assert metrics["info"] == {"power": 1 + 2 + 3 + 4 + 5, "action_filtered": 0.5}
    for _ in range(2):
        run.policy.reset()
        assert [run.policy.act(*Echo().reset(0))["dial"][0] for _ in range(3)] == [1, 2, 3]


@pytest.mark.slow
def test_the_export_carries_the_filter(capsys, monkeypatch):
    Path("limit_values.py").write_text("MOST = 7\n")
    Path("own_limit.py").write_text(
        "from limit_values import MOST\n\ndef cap(agent, observation, action):\n"
        "    return action - 200 if observation['seen'] > 90 else [MOST] if agent == 'dial' else action\n"
    )
    run = hetnet.fit(**SHORT, action_filter="own_limit:cap", model="independent", info_metrics={"power": "max"})
    assert dispatch(["export", str(run.dir), "--out", "team", "--trust_code", "--episodes", "2"]) == 0
    assert "power 7 " in capsys.readouterr().out
    in_torch = hetnet.load_agent(run.dir, "dial", trust_code=True)
    for name in ("own_limit", "limit_values"):
        Path(f"{name}.py").unlink()
        del sys.modules[name]
    exported = runpy.run_path("team/hetnet_agent.py")["Agent"]("team", "dial")
    for agent in (in_torch, exported):
        for seen, expected in [(50, 7), (95, 0)]:
            agent.observe({"seen": np.array([seen])})
            assert agent.act().tolist() == [expected]
    assert "own_limit" not in sys.modules and not (SUPPORT / "own_limit.py").exists()


def test_random_play_and_a_controller_need_no_run(capsys):
    words = ["--env_name", ENV, "--episodes", "200", "--constraints", "power=max:30", "--json"]
    assert dispatch(["evaluate", "random", *words, "--baseline", "controllers:constant"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["info"]["power"] == pytest.approx(100 * STEPS / (STEPS + 1), abs=4)  # the largest of five
    assert not result["constraints"]["power"]["holds"] and result["baseline"]["constraints"]["power"]["holds"]
    with pytest.raises(hetnet.BadInputError, match="name its environment"):
        dispatch(["evaluate", "controllers:constant"])


POWER = {"info_metrics": {"power": "sum"}}


def test_an_object_is_copied_for_each_agent_and_never_saved_as_its_class():
    run = hetnet.fit(**SHORT | POWER, action_filter=controllers.Allowance(3))
    assert run.metrics[-1]["info"]["power"] == run.metrics[-1]["eval"]["info"]["power"] == 30
    with pytest.raises(hetnet.BadInputError, match=r"Allowance<instance> .*cannot be imported"):
        hetnet.load_policy(run.dir, trust_code=True).act(*Echo().reset(0))


@pytest.mark.parametrize("name", ["Allowance", "ONCE"])
def test_a_robots_filter_starts_afresh_with_each_life(name):
    run = hetnet.fit(**SHORT, model="independent", action_filter=f"controllers:{name}")
    agent, powers = hetnet.load_agent(run.dir, "dial", trust_code=True), []
    for step in range(4):
        agent.observe({"seen": [50]}, {"new_life": step == 2})
        powers += agent.act().tolist()
    assert powers == [10, 0, 10, 0]


@pytest.mark.slow
def test_a_saved_run_keeps_its_filter_as_an_opponent_a_partner_and_an_earlier_self(capsys):
    sides, limited = {"a": ["dial"], "b": ["switch"]}, {"action_filter": "controllers:Allowance"}
    pooled = hetnet.fit(**SHORT | POWER | limited, sides=sides, opponents={"a": "self_play"}, run_dir="limited")
    assert {line["sides"]["a"]["info"]["power"] for line in pooled.metrics if line["episodes"]} == {10}
    free = hetnet.fit(**SHORT | POWER, sides=sides, run_dir="free")
    with pytest.raises(hetnet.BadInputError, match="names controllers:Allowance"):
        hetnet.evaluate_policy(free.policy, 4, opponents={"a": "limited"})
    result = hetnet.evaluate_policy(hetnet.load_policy("free", trust_code=True), 4, opponents={"a": "limited"})
    assert result["sides"]["a"]["info"]["power"] == 10
    for name, more in {"one": {}, "two": limited}.items():
        hetnet.fit(**SHORT | POWER | more, run_dir=name)
    capsys.readouterr()
    assert dispatch(["evaluate", "one", "two", "--trust_code", "--episodes", "4", "--json"]) == 0
    matches = json.loads(capsys.readouterr().out)["matches"]
    assert [match["info"]["power"] == 10 for match in matches] == [False, False, True, True]


@pytest.mark.slow
def test_a_teacher_is_the_baseline_only_if_no_other_was_named(monkeypatch):
    monkeypatch.setattr("hetnet.imitation.cloning.FEWEST_UPDATES", 1)
    for named in ({}, {"baseline": "controllers:TenOver"}):
        first = hetnet.fit(**SHORT | POWER | named)
        run = hetnet.fit(**SHORT, load=first.dir, imitate="controllers:constant", trust_code=True)
        assert run.config.baseline == named.get("baseline", "controllers:constant")
        assert (run.metrics[-1]["eval"]["baseline"]["info"]["power"] == 30 * STEPS) == (not named)


def test_a_few_episodes_cannot_show_that_a_bound_holds():
    for episodes, holds in [(8, False), (64, True)]:
        result = hetnet.evaluate_policy(controllers.constant, episodes, Echo, constraints={"power": "max:31"})
        assert result["constraints"]["power"]["holds"] == holds
