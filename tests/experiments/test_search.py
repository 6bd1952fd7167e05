"""Searches, and what a report says of them."""

import csv
import json
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from PIL import Image

import hetnet
from hetnet import report, sweep
from hetnet.experiments.grid import read_sweep
from hetnet.experiments.outcomes import read_outcome, update_outcome
from hetnet.experiments.search_space import Range, read_searches
from hetnet.experiments.trial_folders import TrialFolders
from hetnet.experiments.tuning import CellTuning, Tuning
from hetnet.settings.yaml_files import to_yaml
from processes import TINY, finish, gone, launch, wait_for
from quick_trials import fork_trials
from sweep_files import read_trials

SPACE = {"lrate": {"low": 1e-4, "high": 1e-1, "log": True}, "comm_passes": [1, 2, 3]}


def tuning_of(**search):
    cells, block = read_sweep({"search": {"space": SPACE, "metric": "episode_steps"} | search})
    return CellTuning(read_searches(block, cells)[0], TrialFolders(Path("out")))


def pretend(folder, trial, steps, epochs=10):
    """What a trial with that result would leave."""
    total = trial.config.total_steps
    lines = [{"epoch": n, "env_steps": total * n // 10, "episode_steps": steps + 10 - n} for n in range(1, epochs + 1)]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    if epochs == 10:
        update_outcome(folder, status="done", evaluation={"episode_steps": steps})


def test_the_search_finds_a_known_best_setting_past_failures():
    cell = tuning_of(trials=40)
    work, tried = Tuning([cell]), []
    for folder, trial in work.waiting():
        tried.append(config := trial.config)
        if config.lrate > 0.03:
            update_outcome(folder, status="failed", cause="it diverged")
        else:
            pretend(folder, trial, np.log10(config.lrate / 4e-4) ** 2 + abs(config.comm_passes - 3))
        work.ended(folder)
    assert cell.best() == {"lrate": pytest.approx(4e-4, rel=0.25), "comm_passes": 3}
    assert (tried[0].lrate, tried[0].comm_passes) == (1e-2, 2) and len({config.seed for config in tried}) == 40
    assert sum(config.comm_passes == 3 and config.lrate < 2e-3 for config in tried[20:]) > 8  # chance would give 3
    assert {trial.config.seed for trial in cell.final_trials()} == {0}


def test_only_a_trial_far_behind_is_hopeless_and_not_at_once():
    work = Tuning([tuning_of(trials=6)])
    verdicts = []
    for (folder, trial), steps in zip(work.waiting(), [10, 99, 11, 12, 10.5, 200], strict=True):
        for epochs in (3, 5, 10):
            pretend(folder, trial, steps, epochs)
            verdicts += [work.is_hopeless(folder, trial)] if epochs < 10 else []
        work.ended(folder)
    assert verdicts == [False] * 11 + [True]


def test_a_stop_and_a_new_label_lose_nothing():
    work = Tuning([tuning_of(trials=2)])
    (first, trial), (second, interrupted) = work.waiting()
    pretend(first, trial, 10)
    pretend(second, interrupted, 9, epochs=5)
    work.ended(first), work.ended(second)
    pretend(second, interrupted, 9)  # it is resumed, and the sweep is killed just as it ends
    cells, block = read_sweep({"label": "new", "search": {"space": SPACE, "metric": "episode_steps", "trials": 2}})
    again = Tuning([CellTuning(read_searches(block, cells)[0], TrialFolders(Path("out")))])
    assert [(folder, trial.config) for folder, trial in again.waiting()] == [(second, interrupted.config)]


class Dial(gymnasium.Env):
    """Its reward is highest at x = 3, and it breaks at x = 0."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, x=1):
        self.x = x

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, -abs(self.x - 3) * (self.x / self.x), True, False, {}


SWEEP_IN_ONE_SLOT = f"""
import sys
sys.path.append({str(Path(__file__).parent)!r})
import hetnet, pytest, quick_trials
quick_trials.fork_trials(patch := pytest.MonkeyPatch())
patch.setattr("hetnet.experiments.sweeping.usable_cpus", lambda: 1)
hetnet.run_sweep("sweep.yaml", "out")
"""


def test_from_the_file_to_the_figure_through_a_kill(capsys, monkeypatch):
    fork_trials(monkeypatch)
    base = TINY | {"env_name": "test_search:Dial", "total_steps": 64, "eval_episodes": 2, "model": "independent"}
    search = {"trials": 4, "space": {"env_args.x": {"low": 0, "high": 3}}}
    content = {
        "base": base | {"env_args": {"x": 0}},
        "search": search,
        "label": "=my {model}",
        "grid": {"seed": [0, 1]},
    }
    Path("sweep.yaml").write_text(to_yaml(content))
    process = launch("-c", SWEEP_IN_ONE_SLOT)
    wait_for(lambda: list(Path("out").glob("search/*/trial_002/log.txt")))
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    finish(process)
    assert wait_for(lambda: all(map(gone, family)))
    ended = [folder for folder in Path("out").glob("search/*/trial_*") if "tuning_steps" in read_outcome(folder)]
    before = {folder: ((folder / "log.txt").read_text(), read_outcome(folder)) for folder in ended}
    assert before and sweep.main(["sweep.yaml", "--run_dir", "out"]) == 0
    assert all(((folder / "log.txt").read_text(), read_outcome(folder)) == then for folder, then in before.items())

    [table] = Path("out").glob("search/*/trials.csv")
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert len(rows) == len(list(table.parent.glob("trial_*"))) == 4
    assert rows[0]["status"] == "failed" and "division by zero" in rows[0]["cause"]
    best = max(int(row["env_args.x"]) for row in rows)
    assert hetnet.Config(config="out/best.yaml").env_args == {"x": best}
    assert report.main(["out", "--out", "report"]) == 0
    assert f"| =my independent | 2 | 1.000 ± 0.000 | {best - 3:.{3 if best > 1 else 2}f}" in capsys.readouterr().out
    assert "| 4 of 64 steps | 64 | " in Path("report/table.md").read_text()
    assert "'=my independent" in Path("out/results.csv").read_text()
    assert Image.open(next(Path("report").glob("*_steps.png"))).width > 1000


class Keyed(hetnet.Method):
    def __init__(self, team, settings, beta=0.5):
        super().__init__(team, settings)


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"space": {"lrat": [0.1]}}, "did you mean lrate"),
        ({"space": {"lrate": {"low": 0.1, "high": 0.01}}}, "low is 0.1, but must be below high"),
        ({"space": {"entr": {"low": 0, "high": 1, "log": True}}}, "log scale cannot reach or pass through zero"),
        ({"space": {"gamma": {"low": 0.5, "high": 2}}}, "space for gamma: gamma is 2"),
        ({"space": {"hid_size": {"low": 1.5, "high": 9}}}, "hid_size is 1.5"),
        ({"space": {"memory": ["gru", "rnn"]}}, "memory is 'rnn'"),
        ({"space": {"lrate": {"min": 1}}}, "key of a range"),
        ({"space": {"lrate": []}}, "a list of choices"),
        ({"space": {"env_args.dm": [5]}}, "did you mean dim"),
        ({"space": {"env_args.dim": [5, 1]}}, "dim is 1"),
        ({"base": {"env_args.dm": 5}}, "did you mean dim"),
        ({"space": {"model_args.bta": [5]}}, "refuses model_args .*bta"),
        ({"space": {"modelargs.beta": [5]}}, "did you mean model_args"),
        ({"space": {"total_steps": [5]}}, "unlike budgets"),
        ({"space": {"msg_dim": [5]}}, "both searched and set"),
        ({"space": {"algo": ["ppo", "ippo"]}}, "list it in the grid"),
        ({"space": {"num_envs": [8, 16]}, "base": {"num_epochs": 2}}, "unlike budgets; set total_steps"),
        ({"space": None}, "needs a space"),
        ({"trials": 0}, "whole number from 1"),
        ({"metric": "fuel"}, "NAME:min or NAME:max"),
    ],
)
def test_a_bad_search_is_refused_before_any_trial(search, message):
    content = {"base": {"model": "test_search:Keyed"}, "grid": {"msg_dim": [4]}}
    with pytest.raises(hetnet.BadInputError, match=message):
        hetnet.run_sweep(content | {"search": {"trials": 2, "space": SPACE} | search}, "out")
    assert not Path("out").exists()


def test_a_range_is_whole_where_its_setting_is():
    ranges = {
        name: {"low": 0 if name == "gamma" else 4, "high": 1 if name == "gamma" else 9} for name in ("gamma", "dim")
    }
    space = tuning_of(trials=1, space=ranges | {"model_args.beta": {"low": 0.0, "high": 1}}).search.space
    assert list(space.values()) == [Range(0, 1, False, False), Range(4, 9, False, True), Range(0, 1, False, False)]


def test_dotted_keys_and_labels_in_a_grid():
    content = {"base": {"env_args": {"vision": 1}}, "grid": {"env_args.dim": [4, 6]}, "trials": [{"label": 2026}]}
    trials = read_trials(content | {"label": "side {env_args.dim} {0.__class__}"})
    assert [trial.config.env_args for trial in trials] == [
        {"vision": 1, "dim": 4},
        {"vision": 1, "dim": 6},
        {"vision": 1},
    ]
    assert [trial.title for trial in trials] == ["side 4 {0.__class__}", "side 6 {0.__class__}", "2026"]
    assert read_trials({"base": {"config": "pcp"}, "label": "{model} at {vision}"})[0].title == "hetnet at 0"
    assert [trial.key for trial in trials] == [trial.key for trial in read_trials(content)]
