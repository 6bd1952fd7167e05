"""What releases wrote, and programs written against them. `outputs.json` holds what each run's policy gave then."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch

import hetnet
import hetnet_envs
from hetnet.runs.assembly import assemble, find_plugins
from hetnet.runs.fit import STRATEGIES
from hetnet.storage.checkpoints import find_checkpoint
from hetnet_envs.support.records import map_tensors
from processes import SUPPORT, TESTS, run
from sweep_files import read_trials
from toy_networks import value_of

FORMAT_1 = TESTS / "released/format_1"
OUTPUTS = json.loads((FORMAT_1 / "outputs.json").read_text())
# `pcp_preset` is the preset `pcp` of its day, shrunk by these flags.
FLAGS = {"config": "pcp", "dim": 3, "hid_size": 4, "num_heads": 2, "num_envs": 4, "rollout_steps": 4, "nprocesses": 1}
FLAGS |= {"total_steps": 960, "eval_every": 0}


@pytest.fixture(autouse=True)
def own_methods(monkeypatch):
    monkeypatch.syspath_prepend(SUPPORT / "upgraded")


@pytest.fixture
def old_run():
    return shutil.copytree(FORMAT_1 / "runs/pcp_preset", "old")


@pytest.mark.parametrize("name", OUTPUTS)
def test_old_weights_give_the_outputs_that_they_gave_then(name):
    policy = hetnet.load_policy(FORMAT_1 / "runs" / name, trust_code=True)
    env = hetnet_envs.make(policy.config.env_name, 3, options=policy.config.env_args)
    env.wants_state = env.team.state_space is not None
    algorithm = assemble(env.team, find_plugins(policy.config), policy.config)
    assert algorithm.load_state_dict(policy.trained.weights, strict=False) == (["critic.clock.weight"], [])
    actor = policy.actor_for(env.team, policy.config)
    observation, memory = env.reset(0), actor.initial_memory(3)
    for then in OUTPUTS[name]:
        decision = actor.act(observation, memory, greedy=True, noiseless=True)
        probabilities = torch.cat([logits.softmax(-1).flatten() for logits in decision.outputs.distributions])
        values = value_of(algorithm.critic, decision)
        assert probabilities.tolist() == pytest.approx(then["probabilities"], abs=1e-5)
        assert values.flatten().tolist() == pytest.approx(then["values"], abs=1e-5)
        observation, memory = env.step(decision.actions).observation, decision.memory


@pytest.mark.parametrize("name", OUTPUTS)
def test_old_runs_evaluate_and_resume(name):
    folder = shutil.copytree(FORMAT_1 / "runs" / name, "old")
    assert hetnet.evaluate_policy(hetnet.load_policy(folder, trust_code=True), 2)["episodes"] == 2
    before = (FORMAT_1 / "runs" / name / "metrics.jsonl").read_text().splitlines()
    resumed = hetnet.fit(hetnet.Config(resume=folder, trust_code=True, total_steps=960, max_minutes=None))
    assert resumed.metrics[: len(before)] == list(map(json.loads, before)) and len(resumed.metrics) > len(before)
    assert [resumed.metrics[-1][key] for key in ("env_steps", "skipped_updates", "worker_restarts")] == [960, 0, 0]


@pytest.mark.parametrize("name", OUTPUTS)
def test_old_parameters_normalizers_and_episodes_under_way_land_where_they_belong(name):
    checkpoint = find_checkpoint(FORMAT_1 / "runs" / name)
    config, saved = hetnet.Config(**checkpoint.settings), checkpoint.training
    with STRATEGIES[config.strategy](config, lambda: hetnet.Trainer(config)) as strategy:
        strategy.load_state_dict(saved)
        weights, now = strategy.trainer.algorithm.state_dict(), strategy.state_dict()
    assert not weights.pop("critic.clock.weight").any()
    torch.testing.assert_close(*map_tensors(torch.Tensor.float, [weights, checkpoint.weights]), atol=0, rtol=0)
    torch.testing.assert_close(now["optimizer"]["state"], saved["optimizer"]["state"], atol=0, rtol=0)
    for then, worker in zip(saved["workers"], now["workers"], strict=True):
        if then["learner"]:
            *tensors, earned, running = then["learner"]["tensors"]
            found = worker["learner"]["collector"]["tensors"]
            assert sum(map(float, map(torch.sum, found))) == pytest.approx(
                float(sum(map(torch.sum, [*tensors, running])))
            )
            assert torch.equal(worker["learner"]["algorithm"]["earned"], earned)


def test_a_whole_team_method_is_told_its_upgrade_step():
    old_class = runpy.run_path(FORMAT_1 / "own_methods.py")["Loudest"]
    with pytest.raises(hetnet.BadInputError, match=r"Loudest defines communicate.*emit and absorb.*CHANGELOG"):
        hetnet.load_policy(FORMAT_1 / "runs/own_communicate", old_class)


UPGRADE_STEPS = {
    "lines = []\n": "lines = []\nclass Keep(hetnet.Callback):\n    def on_epoch(self, run, line): lines.append(line)\n",
    "on_epoch=lambda line: lines.append(line) or False": "callbacks=[Keep]",
    "total_steps=192), None, Loudest": "total_steps=192), None, Loudest, callbacks=[Keep]",
    '["value_loss"] > 0': '["losses"]["value_loss"]["sum"] > 0',
    'stat["entropy"]': 'stat["losses"]["entropy"]["sum"]',
}


def test_the_old_program_runs_after_the_changelogs_upgrade_steps():
    program = (FORMAT_1 / "program.py").read_text()
    for old, new in UPGRADE_STEPS.items():
        assert program.count(old) == 1
        program = program.replace(old, new)
    Path("program.py").write_text(program)
    shutil.copy(SUPPORT / "upgraded/own_methods.py", ".")
    result = run("program.py")
    assert result.stdout.endswith("all done\n") and "warning" not in result.stderr, result.stderr


def test_a_run_of_a_preset_that_has_changed_resumes_with_its_own_settings(old_run):
    before = hetnet.Config(config="old/config.yaml")
    with pytest.raises(hetnet.BadInputError, match="must keep it; leave it out, with any --config"):
        hetnet.fit(hetnet.Config(**FLAGS).replace(run_dir=old_run, resume="auto"))
    run = hetnet.fit(resume=old_run, total_steps=960)
    assert run.config.saved() == before.saved() | {"total_steps": 960}
    assert [line["env_steps"] for line in run.metrics] == [320, 640, 960]


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"critic_state": True}, "critic_state"),
        ({"use_binary": True}, "use_binary"),
        ({"env_name": "fire_commander"}, "env_name"),
    ],
)
def test_another_model_or_task_is_still_refused(old_run, change, name):
    with pytest.raises(hetnet.BadInputError, match=name):
        hetnet.fit(hetnet.Config(**change, resume=old_run))


def test_a_sweep_of_a_reference_method_keeps_its_rounds():
    trials = read_trials({"base": {"commnet": True}, "trials": [{}, {"comm_passes": 1}, {"config": "paper"}]})
    assert [trial.config.comm_passes for trial in trials] == [1, 1, 3]


def test_an_old_run_whose_workers_saved_nothing_takes_more_workers():
    folder = shutil.copytree(FORMAT_1 / "runs/independent", "old")
    assert hetnet.fit(resume=folder, nprocesses=2, total_steps=700, max_minutes=None).metrics[-1]["env_steps"] >= 700
