"""What format 2 wrote. `outputs.json` holds what each run's heads gave then."""

import json
import os
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import hetnet
import hetnet_envs
from hetnet import report
from hetnet.deployment.onboard.exported import Agent
from hetnet.runs.resume import plan_resume
from hetnet.settings.yaml_files import read_mapping
from hetnet.storage.folder import read_metrics
from processes import TESTS

FORMAT_2 = TESTS / "released/format_2"
OUTPUTS = json.loads((FORMAT_2 / "outputs.json").read_text())


@pytest.fixture(autouse=True)
def own_code(monkeypatch):
    monkeypatch.syspath_prepend(FORMAT_2)


@pytest.mark.parametrize("name", OUTPUTS)
def test_old_weights_give_the_outputs_that_they_gave_then(name):
    policy = hetnet.load_policy(FORMAT_2 / "runs" / name, trust_code=True)
    env = hetnet_envs.make(policy.config.env_name, 2, options=policy.config.env_args)
    actor = policy.actor_for(policy.team, policy.config.replace(comm_delay=policy.config.delays[1]))
    observation, memory = env.reset(0), actor.initial_memory(2)
    for then in OUTPUTS[name]:
        decision = actor.act(observation, memory, greedy=True, noiseless=True)
        outputs = torch.cat([logits.flatten() for logits in decision.outputs.distributions])
        assert outputs.tolist() == pytest.approx(then, abs=1e-4)
        actions = [action * 0 for action in decision.actions] if "junction" in name else decision.actions
        observation, memory = env.step(actions).observation, decision.memory


@pytest.mark.parametrize("name", OUTPUTS)
def test_old_runs_evaluate_resume_and_repeat_with_their_own_settings(name, caplog):
    folder = shutil.copytree(FORMAT_2 / "runs" / name, Path("old"))
    before, then = read_metrics(folder), read_mapping(folder / "config.yaml")
    repeated = hetnet.Config(config=folder / "config.yaml").saved()
    assert {key for key, value in then.items() if repeated[key] != value} <= {"curriculum"}
    assert hetnet.evaluate_policy(hetnet.load_policy(folder, best=True, trust_code=True), 2)["episodes"] == 2
    resumed = hetnet.fit(resume=folder, trust_code=True, total_steps=656)
    assert resumed.metrics[:-1] == before and resumed.metrics[-1]["env_steps"] == 656 and not caplog.text
    assert resumed.metrics[-1].get("figures", {}).get("replay_fill", 1) == 1
    changed = {key for key, value in then.items() if resumed.config.saved()[key] != value}
    assert changed - {"batch_size"} == {"total_steps", *["curriculum"] * (name == "frames")}


def test_an_old_curriculum_still_moves_through_fractions():
    folder = shutil.copytree(FORMAT_2 / "runs/frames", Path("old"))
    requeued = plan_resume(hetnet.Config(resume=folder, curriculum={"level": "0:3"}), folder).config
    for config in (hetnet.load_policy(folder).config, hetnet.Config(config=folder / "config.yaml"), requeued):
        assert config.reset_options(0.5, {}) == {"level": 1.5} and config.flat_image_stacks


def test_old_runs_are_reported_with_the_options_of_their_callbacks(capsys):
    assert report.main([str(FORMAT_2 / "runs/qmix_replay")]) == 0 and "evaluated at level=2" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "rows"), [("grid", 2), ("search", 1)])
def test_an_old_sweep_is_done_and_reported(name, rows, capsys):
    folder = shutil.copytree(FORMAT_2 / "sweeps" / name, Path("old"), copy_function=shutil.copy)
    assert [row["status"] for row in hetnet.run_sweep(FORMAT_2 / f"{name}.yaml", folder)] == ["done"] * rows
    assert capsys.readouterr().out.count(" 0 to run") == 1 + (name == "search")
    assert report.main(["old"]) == 0 and "Left out" not in capsys.readouterr().out


def test_an_old_trial_runs_again_if_the_users_code_is_newer(capsys):
    folder = shutil.copytree(FORMAT_2 / "sweeps/search", Path("old"))
    for path in folder.rglob("config.yaml"):
        os.utime(path, (0, 0))
    content = read_mapping(FORMAT_2 / "search.yaml")
    best = read_mapping(folder / "best.yaml")["lrate"]
    del content["search"]
    content["base"]["lrate"] = best
    assert [row["status"] for row in hetnet.run_sweep(content, folder, dry_run=True)] == ["waiting"]
    for path in folder.rglob("config.yaml"):
        path.touch()
    assert [row["status"] for row in hetnet.run_sweep(content, folder, dry_run=True)] == ["done"]


def test_an_old_export_runs_by_itself_and_in_a_team_with_todays_agents():
    folder, run = FORMAT_2 / "export", FORMAT_2 / "runs/hetnet_radio"
    old = runpy.run_path(str(folder / "hetnet_agent.py"))["Agent"]
    same = [old(folder, "action_0"), Agent(folder, "action_0", False), hetnet.load_agent(run, "action_0", noisy=False)]
    mate, rng = hetnet.load_agent(run, "perception_0"), np.random.default_rng(0)
    for _ in range(6):
        mate.observe(rng.random(13))
        packet, seen = mate.send(), rng.random(9)
        for agent in same:
            agent.observe(seen)
            agent.receive([packet])
            mate.receive([agent.send()])
            agent.act(greedy=True)
            assert agent.distribution == pytest.approx(same[0].distribution, abs=1e-4)
        mate.act()
    assert [agent.counts["accepted"] for agent in (*same, mate)] == [6] * 4
