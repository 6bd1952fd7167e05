"""What releases wrote, and programs written against them. `outputs.json` holds what each run's policy gave then."""

import json
import shutil

import pytest
import torch

import hetnet
import hetnet_envs
from processes import TESTS, run

FORMAT_1 = TESTS / "released/format_1"
OUTPUTS = json.loads((FORMAT_1 / "outputs.json").read_text())
# `pcp_preset` is the preset `pcp` of its day, shrunk by these flags.
FLAGS = {"config": "pcp", "dim": 3, "hid_size": 4, "num_heads": 2, "num_envs": 4, "rollout_steps": 4, "nprocesses": 1}
FLAGS |= {"total_steps": 960, "eval_every": 0}


@pytest.fixture(autouse=True)
def own_methods(monkeypatch):
    monkeypatch.syspath_prepend(FORMAT_1)


@pytest.fixture
def old_run():
    return shutil.copytree(FORMAT_1 / "runs/pcp_preset", "old")


@pytest.mark.parametrize("name", OUTPUTS)
def test_old_weights_give_the_outputs_that_they_gave_then(name):
    policy = hetnet.load_policy(FORMAT_1 / "runs" / name, trust_code=True)
    env = hetnet_envs.make(policy.config.env_name, 3, options=policy.config.env_args)
    env.wants_state = env.team.state_space is not None
    network = policy.network_for(env.team, policy.config)
    observation, memory = env.reset(0), network.initial_memory(3)
    for then in OUTPUTS[name]:
        decision = network.act(observation, memory, greedy=True)
        probabilities = torch.cat([logits.softmax(-1).flatten() for logits in decision.outputs.distributions])
        values = network.critic(decision.outputs.features, decision.inputs.observation)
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


def test_the_old_program_runs_unchanged():
    result = run(FORMAT_1 / "program.py")
    assert result.stdout.endswith("all done\n") and "warning" not in result.stderr, result.stderr


def test_a_requeued_command_carries_on_with_the_presets_old_settings(old_run, caplog):
    before = hetnet.Config(config="old/config.yaml")
    run = hetnet.fit(hetnet.Config(**FLAGS).replace(run_dir=old_run, resume="auto"))
    assert run.config.saved() == before.saved() | {"total_steps": 960}
    assert [line["env_steps"] for line in run.metrics] == [320, 640, 960] and "keeps its own" in caplog.text


def test_old_weights_load_under_the_retuned_preset(old_run):
    run = hetnet.fit(hetnet.Config(**FLAGS, load=old_run))
    assert not run.config.critic_state and run.config.gae_lambda == hetnet.Config(config="pcp").gae_lambda != 0.95


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"critic_state": True}, "critic_state"),
        ({"config": "pcp_binary"}, "use_binary"),
        ({"config": "fc"}, "env_name"),
    ],
)
def test_another_model_or_task_is_still_refused(old_run, change, name):
    with pytest.raises(hetnet.BadInputError, match=name):
        hetnet.fit(hetnet.Config(**FLAGS | change, resume=old_run))
