"""Exported folders. Each export compares its agents with the torch policy, so one that succeeds has agreed."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import hetnet
from hetnet.__main__ import dispatch
from hetnet.deployment import exporting
from hetnet.deployment.in_torch import TorchAgent
from hetnet.deployment.manifest import SplitPolicy
from hetnet_envs import AgentClass, Team
from manual_pages import save_examples
from processes import TESTS, TINY, run
from toy_networks import EVERY_SPACE, VARIANTS, make_policy, make_team

TEAM = make_team(3)


def exported(team, **settings):
    split = SplitPolicy(make_policy(team, **settings), team)
    exporting.export(split, Path("team"))
    return split, runpy.run_path("team/hetnet_agent.py")["Agent"]


@pytest.mark.parametrize(
    "settings",
    [
        VARIANTS["ic3net_binary"] | {"comm_passes": 1, "comm_drop": 0.2},
        VARIANTS["tarmac_binary"] | {"comm_passes": 1, "comm_delay": "1:2"},
        VARIANTS["magic"] | {"memory": "none", "algo": "qmix"},
        {"model": "whisper:Whisper", "comm_passes": 1, "memory": "none"},
    ],
    ids=lambda settings: settings["model"],
)
@pytest.mark.sampled(1)
def test_an_exported_agent_and_one_on_torch_form_a_team(settings):
    save_examples("extending.md")
    split, agent_class = exported(TEAM, **settings)
    agents = [agent_class("team", "c0_0", noisy=True, seed=0), TorchAgent(split, "c0_0", noisy=True, seed=0)]
    teammate = TorchAgent(split, "c0_1", noisy=True, seed=1)
    for observation in np.random.default_rng(0).normal(size=(12, 3)):
        for agent in (*agents, teammate):
            agent.observe(observation)
        for _ in range(teammate.rounds):
            packets = [agent.send() for agent in (*agents, teammate)]
            for agent in (*agents, teammate):
                agent.receive(packets)
        assert agents[0].act() == agents[1].act()
        assert agents[0].distribution == pytest.approx(agents[1].distribution, abs=1e-3)
        teammate.act()
    assert agents[0].counts == agents[1].counts and agents[0].counts["accepted"] > 0


@pytest.mark.parametrize("algo", ["masac", "maddpg"])
def test_squashed_actions_are_sampled_on_board_as_by_the_policy(algo):
    team = Team([AgentClass("arm", ["arm"], spaces.Box(-1, 1, (2,)), spaces.Box(1, 5, (1,)))])
    _, agent_class = exported(team, algo=algo, model="independent")
    agent, policy = agent_class("team", "arm", seed=0), make_policy(team, algo=algo, model="independent")
    sight, draws = np.ones(2, np.float32), 2000 if algo == "masac" else 50  # MADDPG's policy is deterministic
    on_board = [agent.observe(sight) or agent.act() for _ in range(draws)]
    in_torch = [policy.act({"arm": sight})["arm"] for _ in range(draws)]
    quartiles = [np.quantile(actions, [0.25, 0.5, 0.75]) for actions in (on_board, in_torch)]
    assert quartiles[0] == pytest.approx(quartiles[1], abs=0.2 if algo == "masac" else 1e-4)
    assert (np.std(on_board) > 0.05) == (algo == "masac")


def test_images_wide_numbers_and_every_kind_of_action_need_only_numpy_and_onnx_runtime():
    seen = spaces.Dict(
        all=EVERY_SPACE, image=spaces.Box(0, 255, (16, 16, 3), np.uint8), clock=spaces.Box(0, np.inf, (1,), np.float64)
    )
    team = Team([AgentClass("../odd name", ["robot"], seen, EVERY_SPACE)])
    policy = make_policy(team, model="independent", normalize_observations=True, memory="none")
    for name, weight in policy.trained.weights.items():
        if name.endswith("normalizer.mean"):
            weight.uniform_()
    exporting.export(SplitPolicy(policy, team), Path("team"))
    json.loads(Path("team/manifest.json").read_text(), parse_constant=pytest.fail)
    assert str(TESTS.parent).encode() not in b"".join(path.read_bytes() for path in Path("team").iterdir())
    agent = runpy.run_path("team/hetnet_agent.py")["Agent"]("team", "robot")
    for _ in range(20):
        agent.observe(seen.sample(), {"action_mask": {"pair": ([0, 0, 1], None)}})
        assert EVERY_SPACE.contains(action := agent.act()) and action["pair"][0] == 1
    script = "import sys, hetnet_agent; hetnet_agent.Agent('team', 'robot'); print(*sys.modules)"
    loaded = set(run("-c", script, env={"PYTHONPATH": "team"}).stdout.split())
    assert loaded & {"torch", "hetnet", "gymnasium", "onnx", "onnxruntime"} == {"onnxruntime"}
    Path("team/class0_stage0.onnx").write_bytes(b"half a copy")
    with pytest.raises(ValueError, match="is damaged"):
        type(agent)("team", "robot")


class Counting(hetnet.Method):
    """A trace keeps the count of the day that it was made."""

    calls = 0

    def begin(self, features, context):
        Counting.calls += 1
        return features * (1 + Counting.calls % 7)


class Branching(hetnet.Method):
    def begin(self, features, context):
        return features if features.sum() > 0 else -features


@pytest.mark.parametrize(
    ("method", "error", "reason"),
    [("Counting", hetnet.TrainingError, "differ from the torch policy"), ("Branching", hetnet.BadInputError, "ONNX")],
)
def test_what_does_not_survive_the_export_is_not_written(method, error, reason):
    with pytest.raises(error, match=reason):
        exported(TEAM, model=f"test_export:{method}", memory="none")
    assert not Path("team").exists()


def test_other_files_are_kept_and_a_missing_package_is_named(monkeypatch):
    words = ["export", str(hetnet.fit(**TINY, total_steps=32).dir), "--out", "."]
    Path("manifest.json").write_text("[]")
    with pytest.raises(hetnet.BadInputError, match=r"manifest\.json that is not an export's"):
        dispatch(words)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(hetnet.BadInputError, match="pip install onnx"):
        dispatch(words)
