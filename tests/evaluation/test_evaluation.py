import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import hetnet
import hetnet_envs
from hetnet import evaluate
from hetnet.evaluation.episodes import open_evaluation, play_episodes
from hetnet.evaluation.filming import film
from processes import TINY, run as run_process
from toy_envs import Constant
from toy_networks import scramble


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return hetnet.fit(**TINY, total_steps=64, dim=3, max_steps=12, run_dir=tmp_path_factory.mktemp("run"))


def command(capsys, *words):
    capsys.readouterr()
    assert evaluate.main([*map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_command_prints_what_the_function_returns(run, capsys):
    printed = command(capsys, run.dir, "--episodes", 40, "--seed", 3)
    assert printed == hetnet.evaluate_policy(run.policy, 40, seed=3) != hetnet.evaluate_policy(run.policy, 40, seed=4)
    by_class = printed["class_return"]
    assert printed["team_return"] == pytest.approx(3 * printed["agent_return"])
    assert printed["team_return"] == pytest.approx(2 * by_class["perception"] + by_class["action"])


def test_the_team_and_the_channel_may_differ_from_training(run, capsys):
    larger = command(
        capsys, run.dir, "--episodes", 5, "--env_args", "nfriendly_P=3", "nfriendly_A=3", "--comm_mask_zero"
    )
    assert larger["team_return"] == pytest.approx(6 * larger["agent_return"]) and larger["link_share"] == 0
    with pytest.raises(hetnet.BadInputError, match="class perception has the observation space"):
        command(capsys, run.dir, "--dim", 4)


def test_every_episode_that_starts_counts():
    lengths = []

    class Uneven(Constant):
        """Half of the environments have episodes of 1 step, and half of 9."""

        def reset(self, seed=None, options=None):
            if seed is not None:
                self.length = 1 + 8 * (seed % 2)
                lengths.append(self.length)
            return super().reset()

        def step(self, action):
            self.time += 1
            return np.zeros(1, np.float32), 1.0, self.time == self.length, False, {}

    result = hetnet.evaluate_policy(hetnet.fit(hetnet.Config(**TINY, total_steps=1), env=Uneven).policy, 20)
    assert (result["episode_steps"], result["success_rate"]) == (5, None)
    assert result["episode_steps_sem"] == pytest.approx(np.std([1, 9] * 10, ddof=1) / 20**0.5)


def test_the_dump_agrees_with_the_summary_and_the_rules(run, capsys):
    summary = command(capsys, run.dir, "--episodes", 6, "--dump", "out.npz")
    assert summary == command(capsys, run.dir, "--episodes", 6)
    dump = np.load("out.npz")
    assert np.bincount(dump["episode"]).tolist() == dump["episode_steps"].tolist()
    assert (dump["success"].mean(), dump["team_return"].mean()) == pytest.approx(
        (summary["success_rate"], summary["team_return"])
    )
    steps = len(dump["step"])
    assert dump["messages"].shape == (steps, 2, 3, 2, 8) and dump["attention"].shape == (steps, 2, 3, 3, 4)
    assert dump["attention"].sum(3)[..., 0] == pytest.approx(
        np.broadcast_to([2, 2, 1], (steps, 2, 3))
    )  # 1 for each class heard
    stayed = (dump["actions_perception"][:-1, 0, 0] == 4) & (dump["step"][1:] > 0)
    assert stayed.any() and not np.diff(dump["positions"][:, 0], axis=0)[stayed].any()


@pytest.mark.parametrize("model", ["commnet", "ic3net", "tarmac", "magic", "independent"])
def test_every_method_dumps_on_the_junction(model, capsys):
    run = hetnet.fit(hetnet.Config(**TINY, total_steps=1, env_name="traffic_junction", model=model))
    assert "cars_delivered" in command(capsys, run.dir, "--episodes", 2, "--dump", "out.npz")
    dump = np.load("out.npz")
    assert ("messages" in dump) == dump["links"].any() == (model != "independent")
    assert not dump["links"][~dump["active"]].any()


def test_the_video_shows_links_only_where_they_are_in_use(run, capsys):
    def link_pixels(*more):
        command(capsys, run.dir, "--episodes", 1, "--video", "out.gif", "--video_episodes", 1, *more)
        with Image.open("out.gif") as video:
            assert video.n_frames > 2
            return (np.abs(np.array(video.convert("RGB")) - np.array([0x8E, 0x3B, 0x8E])).sum(-1) < 30).sum()

    assert link_pixels() > 50 and link_pixels("--comm_mask_zero") == 0


@pytest.mark.parametrize("words", [["--episodes", "0"], ["--seed", "-2"], ["--video", "no/a.gif"], ["--device", "tpu"]])
def test_bad_flags_are_named(run, words):
    with pytest.raises(hetnet.BadInputError, match=f"{words[0][2:]} is "):
        evaluate.main([str(run.dir), *words])


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("predator_capture", {"nfriendly_P": 3, "nfriendly_A": 2}),
        ("traffic_junction", {"nagents": 2, "add_rate_max": 1.0}),
    ],
)
def test_act_in_a_pettingzoo_loop_equals_the_batched_policy(task, options):
    policy = hetnet.fit(hetnet.Config(**TINY, total_steps=1, env_name=task, max_steps=30, comm_range=2)).policy
    policy.trained.weights.update(scramble(policy._actor).state_dict(prefix="actor."))
    expected = []
    with open_evaluation(policy, 1, None, options) as setup:
        seeds, reset = [], setup.env.reset
        setup.env.reset = lambda seed: seeds.append(seed) or reset(seed)
        setup = setup._replace(watch=lambda now: expected.append(torch.cat(now.decision.actions, 1).flatten().tolist()))
        play_episodes(setup, 1, 0, True)
    env = hetnet_envs.parallel_env(task, max_steps=30, **options)
    observations, infos = env.reset(seed=seeds[0])
    policy.reset()
    for batched in expected:
        actions = policy.act(observations, infos, greedy=True)
        assert all(
            actions[agent] == own
            for agent, own in zip(actions, batched, strict=True)
            if infos[agent].get("active", True)
        )
        observations, *_, infos = env.step(actions)
    assert not env.agents


def test_a_model_class_is_imported_only_when_named_again():
    Path("my_model.py").write_text("import hetnet\nclass Quiet(hetnet.Method): pass")
    run = hetnet.fit(hetnet.Config(**TINY, total_steps=1, model="my_model:Quiet", trust_code=True))
    with pytest.raises(hetnet.BadInputError, match="trust_code"):
        hetnet.load_policy(run.dir)
    assert hetnet.load_policy(run.dir, model="my_model:Quiet").team == hetnet.load_policy(run.dir, trust_code=True).team


def test_native_prints_stay_out_of_the_json():
    hetnet.fit(env="toy_envs:Constant", **TINY, total_steps=1, run_dir="run")
    result = run_process("-m", "hetnet.evaluate", "run", "--env_name", "simulators:Native", "--episodes", 1, "--json")
    assert json.loads(result.stdout)["team_return"] == 5
    assert set(result.stderr.split()) == {"written", "buffered", "child", "unloading"}


class Brightening(Constant):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    render_mode = "rgb_array"

    def render(self):
        return np.full((4, 4, 3), 50 * self.time, np.uint8)


@pytest.mark.parametrize("frames", [6, 8])
def test_an_outside_recording_shows_each_ending_at_the_declared_speed(frames):
    policy = hetnet.fit(env=Brightening, **TINY, total_steps=32).policy
    with Image.open(io.BytesIO(film(policy, 2, None, {}, 0, max_frames=frames))) as video:
        seen = [
            (frame.convert("L").getpixel((0, 0)), frame.info["duration"]) for frame in ImageSequence.Iterator(video)
        ]
    assert seen == ([(50 * time, 200 if time < 5 else 1200) for time in range(6)] * 2)[:frames]
