"""Run folders as releases wrote them. `format_1` is the preset `pcp` of its day, shrunk by flags."""

import json
import shutil

import pytest
import torch

import hetnet
import hetnet_envs
from processes import TESTS

RELEASED = TESTS / "released"
FLAGS = {"config": "pcp", "dim": 3, "hid_size": 4, "num_heads": 2, "num_envs": 4, "rollout_steps": 4, "nprocesses": 1}
FLAGS |= {"total_steps": 960, "eval_every": 0}


@pytest.fixture
def old_run():
    return shutil.copytree(RELEASED / "format_1", "old")


def test_old_weights_give_the_outputs_that_they_gave_then(old_run):
    policy = hetnet.load_policy(old_run)
    env = hetnet_envs.make("predator_capture", 2, options={"dim": 3, "vision": 0})
    network = policy.network_for(env.team, policy.config)
    observation, memory = env.reset(0), network.initial_memory(2)
    for _ in range(3):
        values = network.foresee(observation, memory)
        decision = network.act(observation, memory, greedy=True)
        observation, memory = env.step(decision.actions).observation, decision.memory
    found = {"logits": [own.flatten() for own in decision.outputs.distributions], "values": values.flatten()}
    then = json.loads((RELEASED / "format_1_third_step.json").read_text())
    expected = {"logits": [torch.tensor(own) for own in then["logits"]], "values": torch.tensor(then["values"])}
    torch.testing.assert_close(found, expected)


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
