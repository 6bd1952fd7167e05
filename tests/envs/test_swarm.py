"""`swarm_rescue`, and a policy that moves to a larger one."""

import io
import json
import runpy
import shutil
from itertools import product

import numpy as np
import pytest
import torch
from gymnasium import spaces
from PIL import Image

import hetnet
import hetnet_envs
from hetnet.__main__ import dispatch
from hetnet.evaluation.filming import film
from hetnet.networks.transfer import require_compatible
from hetnet_envs import AgentClass, Team
from processes import ROOT, TINY

SMALL = {"dim": 8, "nscouts": 3, "nmedics": 3, "ntargets": 3, "max_steps": 5}
LARGE = {"dim": 64, "nscouts": 70, "nmedics": 50}


def test_the_rules_equal_a_plain_loop():
    task = hetnet_envs.make(
        "swarm_rescue", 8, options={"dim": 4, "nscouts": 2, "nmedics": 3, "vision": 1, "max_steps": 50}
    )
    task.reset(0)
    for _ in range(20):
        before, actions = task.world, torch.randint(5, (8, 5))
        step = task.step(actions[..., None].split([2, 3], 1))
        for env_index in range(8):
            moves = [[(-1, 0), (0, 1), (1, 0), (0, -1), (0, 0)][action] for action in actions[env_index]]
            cells = [
                np.add(at, move).clip(0, 3).tolist()
                for at, move in zip(before.agents[env_index].tolist(), moves, strict=True)
            ]
            old, new = before.targets[env_index].tolist(), task.world.targets[env_index].tolist()
            rescued = [target for target in old if target in cells[2:]]
            rewards = [sum(np.abs(np.subtract(target, cell)).max() <= 1 for target in rescued) for cell in cells[:2]]
            rewards += [rescued.count(cell) / cells[2:].count(cell) for cell in cells[2:]]
            assert step.reward[env_index].tolist() == pytest.approx(rewards)
            assert step.counts[env_index].tolist() == pytest.approx([len(rescued) * 2 / 3])
            assert all(was in rescued or now == was for was, now in zip(old, new, strict=True))
            for seen, (row, column) in zip(step.observation.features[0][env_index], cells, strict=False):
                view = [[row + down, column + right] for down, right in product((-1, 0, 1), repeat=2)]
                off_grid = [not 0 <= min(cell) <= max(cell) < 4 for cell in view]
                assert seen.tolist() == [cell in new for cell in view] + off_grid
            for seen, (row, column) in zip(step.observation.features[1][env_index], cells[2:], strict=True):
                assert seen.tolist() == [row == 0, column == 3, row == 3, column == 0]


@pytest.mark.parametrize(("script", "published"), [("random", 0.60), ("roaming", 0.94), ("told", 5.41)])
def test_the_scripts_get_their_known_rescue_rates(script, published):
    mean, error = runpy.run_path(str(ROOT / "benchmarks/swarm_scripts.py"))["rescues"](script, 1500)
    assert mean == pytest.approx(published, abs=3 * error + 0.02)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swarm") / "run"
    return hetnet.fit("swarm", run_dir=folder, total_steps=96, **TINY, **SMALL).dir


def test_flags_alone_move_a_policy_to_a_larger_team_and_map(run, capsys):
    flags = [word for name, value in LARGE.items() for word in (f"--{name}", str(value))]
    assert dispatch(["evaluate", str(run), "--episodes", "2", "--json", "--dump", "out.npz", *flags]) == 0
    metrics, dump = json.loads(capsys.readouterr().out), np.load("out.npz")
    assert dump["links"].shape == dump["neighbors"].shape == (10, 120, 6) and dump["attention"].shape[2:4] == (120, 6)
    assert metrics["link_share"] == pytest.approx(dump["links"].sum() / 10 / 120 / 119)
    policy, env = hetnet.load_policy(run, **LARGE), hetnet_envs.parallel_env("swarm_rescue", **SMALL | LARGE)
    assert hetnet.evaluate_policy(policy, 2) == metrics
    assert len(policy.act(*env.reset(seed=0))) == len(hetnet.load_policy(run).act(*env.reset(seed=0))) == 120


def test_a_misfit_names_the_part_that_differs(run):
    with pytest.raises(hetnet.BadInputError, match=r"class scout .*Box\(50,\).*Box\(98,\); vision is 2 and was 3"):
        hetnet.load_policy(run, vision=2)
    with pytest.raises(hetnet.BadInputError, match="vision is 1 and was 3"):
        hetnet.evaluate_policy(hetnet.load_policy(run), 1, vision=1)
    seen = [spaces.Dict(speed=spaces.Discrete(2), map=spaces.Tuple([spaces.Box(0, 1, (size,))])) for size in (4, 9)]
    with pytest.raises(hetnet.BadInputError, match=r"space\['map'\]\[0\] Box\(9,\), but .* on Box\(4,\)"):
        require_compatible(*(Team([AgentClass("a", ["a"], space, spaces.Discrete(2))]) for space in seen))


def test_a_large_map_is_filmed_as_an_overview_with_links_and_a_close_up(run):
    def purple(**changes):
        with Image.open(io.BytesIO(film(hetnet.load_policy(run, **LARGE), 1, None, changes, 0, max_frames=1))) as video:
            red, green, blue = np.array(video.convert("RGB"), int)[:490].transpose(2, 0, 1)
        return [half.sum() for half in np.hsplit((red > green + 25) & (blue > green + 25), 2)]

    assert min(purple()) > 100 and purple(comm_mask_zero=True) == [0, 0]


@pytest.mark.slow
def test_a_large_swarm_exports(run):
    assert dispatch(["export", str(run), "--out", "team", "--nscouts", "500", "--episodes", "0"]) == 0
    agent = runpy.run_path("team/hetnet_agent.py")["Agent"]("team", "scout_499")
    agent.observe(np.zeros(98), {"position": (3, 4)})
    assert len(agent.send()) == 16 + 12 + 2 * 8 * 4 and agent.act() in range(5)


def test_one_agent_of_a_larger_team_is_the_same_however_its_size_is_given(run):
    by_name = hetnet.load_agent(run, "scout_5", nscouts=9)
    by_options = hetnet.load_agent(run, "scout_5", env_args={"nscouts": 9})
    assert by_name._format.policy == by_options._format.policy != hetnet.load_agent(run, "scout_0")._format.policy


def test_another_range_on_a_resume_keeps_what_an_offset_means(run):
    policy = hetnet.fit(resume=shutil.copytree(run, "copy"), comm_range=3, total_steps=128).policy
    assert policy.trained.weights["actor.offset_readers.0.unit"] == 6


def test_a_team_too_large_to_hear_everyone_is_refused(monkeypatch):
    policy = hetnet.fit(env="swarm_rescue", total_steps=32, **TINY).policy
    monkeypatch.setattr("hetnet.communication.links.usable_memory", lambda: 2**30)
    with pytest.raises(hetnet.BadInputError, match=r"10,004 agents .* set --comm_neighbors"):
        hetnet.evaluate_policy(policy, 1, nscouts=10_000)
    assert hetnet.evaluate_policy(policy, 1, nscouts=10_000, max_steps=2, comm_neighbors=2)["episodes"] == 1
