"""The best checkpoint, sweeps, reports and the replay buffer never take one experiment for another."""

import hashlib
import json
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

import hetnet
from hetnet import report, robustness
from hetnet.experiments.collecting import compare, find_runs
from hetnet.experiments.grid import read_sweep
from hetnet.experiments.search_space import read_searches, require_metric
from hetnet.experiments.trial_folders import TrialFolders
from hetnet.experiments.tuning import CellTuning, Tuning
from hetnet.runs.resume import plan_new
from hetnet.settings.yaml_files import parse_value, read_mapping, to_yaml
from hetnet.storage.board import tagged
from hetnet.storage.checkpoints import find_checkpoint
from hetnet.storage.folder import read_metrics
from hetnet.storage.provenance import Provenance
from processes import TINY, run
from quick_trials import fork_trials
from sweep_files import read_trials
from test_search import pretend

QUIET = TINY | {"model": "independent", "epoch_size": 1, "total_steps": 160}
EVALUATED = QUIET | {"eval_every": 1, "eval_episodes": 4}


class Levels(gymnasium.Env):
    """Action 1 pays 10 at level 1, and 1 at level 2. Action 0 pays nothing."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, seed=None, options=None):
        self.level = (options or {}).get("level", 1)
        return 0, {}

    def step(self, action):
        return 0, action * {1: 10.0, 2: 1.0}[self.level], True, False, {"level": self.level}


class Staged(hetnet.Callback):
    """Makes the policy take one action in each epoch, and moves to level 2 after the epoch `advance`."""

    def __init__(self, actions=(1, 1, 1, 1, 1), advance=2):
        self.actions, self.advance = actions, advance

    def on_start(self, run):
        self.force(run, 0)

    def on_epoch(self, run, line):
        self.force(run, line["epoch"])
        if line["epoch"] == self.advance:
            run.set_options(level=2)

    def force(self, run, epoch):
        self.run, self.action = run, self.actions[min(epoch, 4)]
        # In the next update, since the checkpoint of this epoch is yet to be written.
        run.trainer.algorithm.after_step = self.apply

    @torch.no_grad()
    def apply(self):
        self.run.trainer.actor.heads[0].linear.bias.copy_(torch.tensor([-99.0, 99.0]) * (2 * self.action - 1))


@pytest.mark.parametrize(("actions", "best_step"), [((1, 0, 0, 1, 0), 128), ((1, 0, 0, 0, 0), 32)])
def test_the_best_checkpoint_is_the_best_at_the_present_level(actions, best_step):
    hetnet.fit(env=Levels, callbacks=[Staged(actions)], run_dir="run", **EVALUATED)
    best = find_checkpoint("run", best=True)
    assert (best.training["steps"], best.progress["score"]) == (best_step, 1)
    assert hetnet.evaluate_policy(hetnet.load_policy("run", best=True), 4, Levels)["team_return"] == 1


def test_without_evaluations_an_easy_levels_score_sets_no_bar():
    hetnet.fit(env=Levels, callbacks=[Staged()], run_dir="run", **QUIET)
    assert find_checkpoint("run", best=True).progress["score"] == 1


def test_the_result_is_of_the_level_that_is_saved():
    finished = hetnet.fit(env=Levels, callbacks=[Staged(advance=5)], **EVALUATED)
    assert finished.metrics[-1]["eval"]["team_return"] == 1 and finished.metrics[-1]["options"] == {"level": 2}


def test_a_resume_on_another_task_or_radio_scores_the_best_again():
    hetnet.fit(env=Levels, callbacks=[Staged(advance=9)], run_dir="run", **EVALUATED)
    assert find_checkpoint("run", best=True).progress["score"] == 10
    hetnet.fit(env=Levels, callbacks=[], resume="run", total_steps=192, curriculum={"level": 2}, comm_drop=0.5)
    best = find_checkpoint("run", best=True)
    assert (best.progress["score"], best.settings["comm_drop"]) == (1, 0.5)


@pytest.mark.slow
def test_a_report_keeps_apart_what_callbacks_or_lambdas_made_of_the_task():
    for seed, advance in enumerate((2, 9, 2)):
        hetnet.fit(env=Levels, callbacks=[Staged(advance=advance)], run_dir=f"set/{seed}", seed=seed, **EVALUATED)
    tables = compare(find_runs(["set"])[0])[0]
    assert [table.groups[0].values("team_return") for table in tables] == [[1, 1], [10]]
    assert tables[0].task.endswith("evaluated at level=2")

    def limited(steps):
        return lambda: gymnasium.wrappers.TimeLimit(Levels(), steps)

    for seed, steps in enumerate((3, 4, 3)):
        hetnet.fit(env=limited(steps), run_dir=f"made/{seed}", seed=seed, **QUIET | {"total_steps": 32})
    assert [len(table.groups[0].runs) for table in compare(find_runs(["made"])[0])[0]] == [2, 1]


def test_junctions_that_are_evaluated_alike_share_a_table():
    for name, curriculum in {"plain": {}, "eased": {"add_rate": "0.1:0.3"}}.items():
        hetnet.fit(env="traffic_junction", curriculum=curriculum, run_dir=f"runs/{name}", **QUIET)
    [table] = compare(find_runs(["runs"])[0])[0]
    assert len(table.groups) == 2


def fills(finished):
    return [round(line["figures"]["replay_fill"] * 20) for line in finished.metrics]


@pytest.mark.parametrize(
    ("change", "after"),
    [({"lrate": 0.1}, 6), ({"step_cost": 1}, 1), ({"comm_drop": 0.5}, 1), ({"curriculum": {"level": 2}}, 1)],
    ids=str,
)
def test_the_replay_buffer_is_kept_only_for_the_same_task_radio_and_rewards(change, after):
    hetnet.fit(env=Levels, run_dir="run", algo="iql", replay_steps=640, **QUIET)
    assert fills(hetnet.fit(env=Levels, resume="run", total_steps=192, **change)) == [1, 2, 3, 4, 5, after]


class Advance(hetnet.Callback):
    def on_epoch(self, run, line):
        run.set_options(level=1 + (line["epoch"] >= 2))


def test_the_replay_buffer_starts_anew_when_a_callback_changes_the_task():
    settings = QUIET | {"algo": "iql", "replay_steps": 640, "run_dir": "run"}
    assert fills(hetnet.fit(env=Levels, callbacks=[Advance], **settings)) == [1, 1, 1, 2, 3]
    assert fills(hetnet.fit(env=Levels, callbacks=[Advance], resume="run", total_steps=192))[-1] == 4


TANK = """
import gymnasium
from parts.valve import FUEL
class Tank(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        self.time = 0
        return 0, {}
    def step(self, action):
        self.time += 1
        return 0, 0.0, self.time == 5, False, {"fuel": FUEL}
"""


@pytest.fixture
def tank(monkeypatch, tmp_path):
    Path("parts").mkdir()
    Path("parts/valve.py").write_text("FUEL = 2.0")
    Path("tank.py").write_text(TANK)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in ("tank", "parts", "parts.valve"):
        sys.modules.pop(name, None)


def test_a_sweep_runs_a_trial_again_after_an_edit_or_for_another_metric(tank, capsys, monkeypatch):
    fork_trials(monkeypatch)

    def sweep(reduction, **options):
        base = QUIET | {"env_name": "tank:Tank", "eval_episodes": 2, "info_metrics": {"fuel": reduction}}
        return hetnet.run_sweep({"base": base}, "out", **options)[0]

    first = sweep("sum")
    assert first["info/fuel"] == 10 and sweep("mean", dry_run=True)["status"] == "waiting"
    Path("parts/valve.py").write_text("FUEL = 30.0")
    assert sweep("sum", dry_run=True)["status"] == "waiting" and sweep("mean")["info/fuel"] == 30
    assert report.main(["out"]) == 0 and "was run again" in capsys.readouterr().out
    Path("parts/valve.py").write_text("FUEL = 2.0")
    assert sweep("sum") == first and "0 to run" in capsys.readouterr().out

    record = json.loads(Path("out", first["trial"], "source.json").read_text())
    assert Path("out", first["trial"], record["copies"], "parts/valve.py").read_text() == "FUEL = 2.0"
    assert record["sha256"]["tank.py"] == hashlib.sha256(TANK.encode()).hexdigest()
    assert record["versions"]["gymnasium"] == gymnasium.__version__


def test_a_plug_ins_file_and_an_opponents_weights_count_too(tank):
    def source(**settings):
        return Provenance(hetnet.Config(**settings)).source

    hetnet.fit(run_dir="rival", **QUIET)
    named = [
        {"model": "tank:X"},
        {"callbacks": "tank:X"},
        {"opponents": {"a": "tank:x"}},
        {"opponents": {"a": "rival"}},
    ]
    before = [source(**settings) for settings in named]
    Path("parts/valve.py").write_text("FUEL = 3")
    hetnet.fit(resume="rival", total_steps=192)
    changed = [
        [new != old for new, old in zip(source(**settings), then, strict=True)]
        for settings, then in zip(named, before, strict=True)
    ]
    assert changed == [[False, True], [False, True], [True, False], [True, False]]


def test_of_a_script_only_what_the_environment_uses_counts():
    script = """
from hetnet import Config
from hetnet.storage.provenance import Provenance
for SIZE, SEED in [(3, 0), (3, 1), (4, 0)]:
    class Env:
        def size(self):
            return [SIZE for _ in "ab"]
    print(Provenance(Config(env_name="__main__:Env", seed=SEED), {"env_name": [Env]}).source.task)
"""
    first, other_seed, other_size = run("-c", script).stdout.split()
    assert first == other_seed != other_size


def test_every_value_that_a_lambda_reads_counts():
    def source(value):
        return Provenance(hetnet.Config(), {"env_name": [lambda: Levels(value)]}).source

    def values(x):
        kept = SimpleNamespace(prize=x)
        return [[1, x], {"a": {"b": [x]}}, {x}, np.float64(x), np.full(2000, x), kept, Staged(advance=x), Discrete(x)]

    assert [source(a) == source(b) for a, b in zip(values(2), values(2), strict=True)] == [True] * 8
    assert [source(a) == source(b) for a, b in zip(values(2), values(3), strict=True)] == [False] * 8
    assert source(partial(Levels, width=5)) != source(partial(Levels, height=5))
    assert source(SimpleNamespace(prize=1, seed=1)) == source(SimpleNamespace(prize=1, seed=2))


def test_a_saved_settings_file_wins_over_a_loaded_run_and_keeps_what_was_edited():
    hetnet.fit(run_dir="a", **TINY, total_steps=32)
    hetnet.fit(run_dir="b", **TINY, total_steps=32, lrate=0.02, memory="lstm", gamma=1)
    assert plan_new(hetnet.Config(config="a/config.yaml", load="b", memory="lstm")).config.lrate == 1e-2
    assert plan_new(hetnet.Config(load="b", recurrent=True)).config.gamma == 1
    Path("edited.yaml").write_text(Path("a/config.yaml").read_text().replace("lrate: 0.01", "lrate: 0.5"))
    assert hetnet.Config(config="edited.yaml", algo="qmix").lrate == 0.5


def test_defaults_still_follow_from_a_saved_run():
    first = hetnet.fit(config="pcp", run_dir="a", **TINY, total_steps=32, gamma=0.5)
    for start in (hetnet.Config(config="a/config.yaml"), hetnet.load_policy("a").config):
        assert start.saved() == first.config.saved()
        ippo = start.replace(algo="ippo")
        assert (ippo.model, ippo.critic, ippo.critic_state) == ("independent", "separate", False)
        assert start.replace(comm_delay="1:2").age_input and start.replace(sides={"a": "*"}).finite_horizon
        outside = start.replace(env_name="CartPole-v1")
        assert (outside.gamma, outside.ppo_epochs, outside.closing_seconds) == (0.5, 2, 30)
    game = hetnet.fit(load="a", sides={"p": ["perception_*"], "a": ["action_*"]}, **TINY, total_steps=32)
    assert game.config.finite_horizon


def test_what_was_typed_for_a_saved_run_stays_and_an_algorithms_own_defaults_go():
    hetnet.fit(run_dir="a", **TINY, total_steps=32, model="hetnet", algo="qmix")
    assert hetnet.Config(config="a/config.yaml", algo="ippo").model == "hetnet"
    assert not hetnet.Config(config="a/config.yaml", algo="a2c").critic_state
    assert hetnet.Config(config="pcp_qmix", algo="qmix").lrate == 2.5e-3


@pytest.mark.parametrize("epoch_size", [1, 3])
def test_a_timed_run_ends_with_an_evaluation_of_the_saved_policy(epoch_size, capsys):
    settings = QUIET | {"eval_every": 50, "epoch_size": epoch_size, "info_metrics": {"level": "last"}}
    settings |= {"num_envs": 32, "rollout_steps": 1}  # the evaluation plays more episodes at once
    [line] = hetnet.fit(env=Levels, run_dir="run", max_minutes=1e-9, closing_seconds=1e6, **settings).metrics
    assert line["env_steps"] == find_checkpoint("run").training["steps"] == 32 and line["eval"]["episodes"] >= 100
    said = capsys.readouterr().out
    assert f"over {line['eval']['episodes']} fresh episodes" in said and "95% intervals" in said
    assert "level 1 (1 to 1)" in said
    hetnet.fit(env=Levels, resume="run", max_minutes=None, closing_seconds=0)
    expected = {1: [32, 64, 96, 128, 160], 3: [96, 160]}[epoch_size]
    assert [line["env_steps"] for line in read_metrics(Path("run"))] == expected


def test_a_timed_trial_closes_with_enough_episodes(monkeypatch):
    fork_trials(monkeypatch)
    base = {"env_name": "test_same_experiment:Levels", "max_minutes": 1e-9, "hid_size": 8, "video_frames": 0}
    [row] = hetnet.run_sweep({"base": base | {"closing_seconds": 1e6}}, "out")
    assert row["episodes"] >= 100 and row["agent_return_sem"] > 0


class Rush(hetnet.Callback):
    def on_start(self, run):
        run.set_options(add_rate=0.9)


def test_loading_with_another_rate_is_as_evaluating_with_it():
    folder = hetnet.fit(env="traffic_junction", callbacks=[Rush], **QUIET).dir
    loaded = hetnet.evaluate_policy(hetnet.load_policy(folder, env_args={"add_rate_max": 0}), 8)
    assert loaded == hetnet.evaluate_policy(hetnet.load_policy(folder), 8, add_rate_max=0)
    assert loaded["cars_delivered"] == 0 < hetnet.evaluate_policy(hetnet.load_policy(folder), 8)["cars_delivered"]


def points_of(space, trials, name, **content):
    cells, block = read_sweep(content | {"search": {"space": space, "trials": trials, "metric": "episode_steps"}})
    work, points = Tuning([CellTuning(read_searches(block, cells)[0], TrialFolders(Path(name)))]), []
    for folder, trial in work.waiting():
        points.append(tuple(getattr(trial.config, setting) for setting in space))
        pretend(folder, trial, sum(points[-1]))
        work.ended(folder)
    return points


def test_searches_start_from_other_points_and_try_none_twice():
    space = {"entr": {"low": 0.1, "high": 0.9}}
    others = [{}, {"seeds": [1]}, {"base": {"model": "commnet"}}, {"base": {"dim": 6}}]
    searches = [points_of(space, 3, f"out{index}", **content) for index, content in enumerate(others)]
    assert len({point for points in searches for point in points}) == 12
    assert points_of(space, 3, "again") == searches[0]
    few = points_of({"comm_passes": [1, 2, 3], "msg_dim": [4, 8, 16]}, 11, "few")
    assert sorted(few) == [(passes, bits) for passes in (1, 2, 3) for bits in (4, 8, 16)]


@pytest.mark.parametrize(
    ("base", "metric", "hint"),
    [
        ({}, "episode_stps:min", "did you mean episode_steps"),
        ({}, "fuel:min", "they have .*team_return"),
        ({"env_name": "tank:Tank", "info_metrics": {"fuel": "sum"}}, "fule:min", "did you mean fuel"),
        ({"env_name": "tank:Tank"}, "info/fuel:min", "they have"),
        ({"env_name": "tank:Tank"}, "profit:max", "they have"),
    ],
)
def test_a_mistyped_search_metric_is_refused_before_any_trial(base, metric, hint, tank):
    with pytest.raises(hetnet.BadInputError, match=hint):
        hetnet.run_sweep({"base": base, "search": {"trials": 2, "space": {"entr": [0, 1]}, "metric": metric}}, "out")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "qmix", "model": "ic3net", "replay_steps": 64, "env_name": "traffic_junction"},
        {"model": "magic", "sides": {"p": "perception_*", "a": "action_*"}, "max_steps": 3},
        *({"algo": algo, "env_name": "Pendulum-v1", "eval_max_steps": 3} for algo in ("masac", "maddpg")),
    ],
    ids=str,
)
def test_every_metric_of_a_run_may_be_searched_for(settings):
    finished = hetnet.fit(**EVALUATED | {"total_steps": 32} | settings)
    for tag in tagged(finished.metrics[-1]):
        require_metric(tag, finished.config, finished.policy.team, [])


@pytest.mark.parametrize(
    "values", ["[0,01, 0,05]", "[0,1, 0,5]", "[0,01]", "[0, 0,5, 1]", "[1,000, 20,000]", "{a: 0,5}"]
)
def test_commas_within_numbers_are_refused(values):
    Path("sweep.yaml").write_text(f"grid:\n  entr: {values}\n")
    for read in (lambda: read_trials("sweep.yaml"), lambda: parse_value(values)):
        with pytest.raises(hetnet.BadInputError, match="may be one number or several"):
            read()


def test_commas_between_numbers_are_not():
    lists = ["[1,2,3]", "[0,1]", "[0.1,0.2, 0.3]", "[[1,2], [3,4]]", "[1,2,3,\n 4,5,6]", "[007,008]", "{a: 1,b: 2}"]
    assert [len(parse_value(text)) for text in lists] == [3, 2, 3, 2, 6, 2, 2]
    with pytest.raises(hetnet.BadInputError, match="one number or several"):
        robustness.main(["run", "--vary", "comm_range", "1,5", "2,5"])


def test_what_is_written_reads_back_the_same():
    texts = ["no", "1:2", "1e3", "+.5", "007", "0o7", "null", "", "<<", "=", "2026-01-02", "é\x85", "two  words " * 30]
    settings = {"texts": texts, "numbers": (1e16, 1e-5, 1.0, 10**30, float("inf")), "keys": {(1, "a"): None, 1: True}}
    Path("saved.yaml").write_text(text := to_yaml(settings))
    assert repr(read_mapping(Path("saved.yaml"))) == repr(settings)
    assert text.startswith("texts:\n- 'no'\n- '1:2'\n") and "1.0e-05" in text  # as readers of YAML 1.1 need them


@pytest.mark.parametrize(
    "text", ["%YAML 1.3\n---\na: 1", "a: {[[1]]: 2}", "a: !!bool x", "a: {<<: {x: 1}, y: 2, y: 3}"]
)
def test_odd_yaml_gets_an_error_that_names_the_file(text):
    Path("odd.yaml").write_text(text)
    with pytest.raises(hetnet.BadInputError, match=r"^odd\.yaml"):
        read_mapping(Path("odd.yaml"))
