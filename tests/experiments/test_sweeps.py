import csv
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import hetnet
from hetnet import report, sweep
from hetnet.experiments.grid import SWEEP_PRESETS
from hetnet.experiments.scheduling import Slots
from hetnet.settings.yaml_files import to_yaml
from processes import TINY, finish, gone, launch, wait_for
from quick_trials import fork_trials
from sweep_files import read_trials

BASE = TINY | {"total_steps": 640, "save_every": 1, "eval_episodes": 5, "max_steps": 30}
# As `sitecustomize`, it holds a trial just before its third checkpoint, so that a kill always finds it unfinished.
HOLD = """
import pathlib, sys, threading
def hold(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("192.pt"):
        pathlib.Path("held").touch()
        threading.Event().wait()
sys.addaudithook(hold)
"""


def write_sweep(**content):
    Path("sweep.yaml").write_text(to_yaml(content))
    return "sweep.yaml"


def table(folder, without=()):
    with Path(folder, "results.csv").open(newline="") as file:
        return [{name: cell for name, cell in row.items() if name not in without} for row in csv.DictReader(file)]


def test_a_sweep_that_is_killed_and_started_again_gives_the_same_metrics(monkeypatch):
    fork_trials(monkeypatch)
    base = BASE | {"total_steps": 320, "comm_passes": 1}
    file = write_sweep(base=base, grid={"model": ["hetnet", "commnet"]}, seeds=[0, 1])
    assert sweep.main([file, "--run_dir", "killed", "--shard", "0/2"]) == 0
    Path("hook").mkdir()
    Path("hook/sitecustomize.py").write_text(HOLD)
    path = os.pathsep.join([str(Path("hook").absolute()), *sys.path])
    process = launch("-m", "hetnet.sweep", file, "--run_dir", "killed", "--shard", "1/4", env={"PYTHONPATH": path})
    wait_for(Path("held").exists)
    assert list(Path("killed").glob("*hetnet_seed1*/checkpoints/step_*.pt"))
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    finish(process)
    assert wait_for(lambda: all(map(gone, family))) and {row["status"] for row in table("killed")} != {"done"}
    logs = {log: log.read_text() for log in Path("killed").glob("*hetnet_seed0*/log.txt")}
    assert sweep.main([file, "--run_dir", "killed"]) == 0
    assert logs and all(log.read_text() == text for log, text in logs.items())  # a finished trial is not run again

    rows = table("killed")
    assert len(list(Path("killed").glob("*/log.txt"))) == 4
    assert [row["status"] for row in rows] == ["done"] * 4 and len({row["team_return"] for row in rows}) > 2
    for row, trial in zip(rows, read_trials(file), strict=True):
        alone = hetnet.evaluate_policy(hetnet.fit(trial.config).policy, 5, seed=trial.config.seed)
        for metric in ("episode_steps", "team_return"):
            assert float(row[metric]) == alone[metric]

    events = EventAccumulator(str(Path("killed", rows[3]["trial"])))
    events.Reload()
    [content] = events.PluginTagToContent("hparams").values()
    assert metadata.parse_session_start_info_plugin_data(content).hparams["model"].string_value == "commnet"


def test_a_crash_and_a_kill_cost_only_their_own_trials(monkeypatch):
    fork_trials(monkeypatch)
    base = TINY | {"env_name": "toy_envs:Constant", "total_steps": 320, "eval_episodes": 1, "model": "independent"}
    file = write_sweep(base=base, trials=[{"env_args": {"fail": how}} for how in ("raise", "kill", "=1+1")])
    assert sweep.main([file, "--run_dir", "out"]) == 1
    crashed, killed, fine = table("out")
    assert (crashed["status"], killed["status"], fine["status"], fine["team_return"]) == (
        "failed",
        "failed",
        "done",
        "5.0",
    )
    assert "the simulator broke" in crashed["cause"] and "Killed" in killed["cause"]


def test_ctrl_c_saves_every_trial():
    file = write_sweep(base=BASE | {"total_steps": 10**9, "save_every": 0, "model": "independent"}, seeds=[0])
    process = launch("-m", "hetnet.sweep", file, "--run_dir", "out")
    wait_for(lambda: any(path.stat().st_size for path in Path("out").glob("*/metrics.jsonl")))
    process.send_signal(signal.SIGINT)
    assert finish(process).returncode == 130 and [row["status"] for row in table("out")] == ["unfinished"]
    assert list(Path("out").glob("*/checkpoints/step_*.pt"))


def test_trials_keep_their_identity_when_the_grid_grows_and_shards_split_them(capsys):
    small = read_trials({"grid": {"lrate": [0.001]}, "seeds": [0, 1]})
    content = {"grid": {"lrate": [0.1, "1e-3"]}, "trials": [{"lrate": 0.1}, {"dim": 6}], "seeds": [1, 0]}
    assert {trial.key for trial in small} < {trial.key for trial in read_trials(content)}
    for shards in (["0/2", "1/2"], ["1/3", "2/3", "3/3"]):
        names = [
            row["trial"] for shard in shards for row in hetnet.run_sweep(content, "out", dry_run=True, shard=shard)
        ]
        assert len(names) == len(set(names)) == 6
    assert "dim=6, seed=0" in capsys.readouterr().out and not Path("out").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"grids": {}}, "did you mean grid"),
        ({"grid": {"gamma": [0.5, 2]}}, "in the trial gamma=2: gamma is 2"),
        ({"grid": {"env_name": ["CartPole-v1", "Nowhere-v0"]}}, "Nowhere"),
        ({"grid": {"model": ["nowhere:Model"]}}, "cannot import nowhere"),
        ({"grid": {"lrate": []}}, "empty"),
        ({"grid": {name: list(range(1, 101)) for name in ("dim", "hid_size", "msg_dim", "seed")}}, "limit is 5,000"),
        ({"seeds": [-1]}, "fixed seeds"),
        ({"base": {"run_dir": "x"}}, "set by the sweep"),
    ],
)
def test_every_trial_is_checked_before_the_first_starts(content, message):
    with pytest.raises(hetnet.BadInputError, match=message):
        hetnet.run_sweep(content, "out")
    assert not Path("out").exists()


@pytest.mark.parametrize("preset", sorted(path.stem for path in SWEEP_PRESETS.glob("*.yaml")))
def test_the_shipped_sweeps_are_valid(preset):
    assert len(hetnet.run_sweep(preset, dry_run=True)) >= 9


def test_an_empty_file_is_no_sweep():
    Path("sweep.yaml").touch()
    with pytest.raises(hetnet.BadInputError, match="is empty"):
        hetnet.run_sweep("sweep.yaml", "out")


def test_slots_share_out_cores_and_gpus():
    slots = Slots(cores=5, gpus=2, per_gpu=2)
    taken = [slots.take(hetnet.Config(nprocesses=2)) for _ in range(3)]
    assert [slot and slot.number for slot in taken] == [0, 1, None]
    slots.release(taken[0])
    assert slots.take(hetnet.Config(nprocesses=3)).number == 0
    on_gpus = [slots.take(hetnet.Config(device="cuda")) for _ in range(5)]
    assert [slot and slot.device for slot in on_gpus] == ["cuda:0", "cuda:1", "cuda:0", "cuda:1", None]


def test_a_grid_may_vary_how_trials_are_run():
    assert [trial.config.nprocesses for trial in read_trials({"grid": {"nprocesses": [1, 2]}})] == [1, 2]


def test_a_trial_gets_exactly_what_a_direct_run_gets():
    Path("recording.py").write_text(
        "import toy_envs\ndef make(**options):\n    print('got', options)\n    return toy_envs.Constant()"
    )
    options = {"table": {1: 2, "1": (3, [4]), (5, 6): None}, "country": "NO", "map": "007", "size": 1.0}
    base = TINY | {"env_name": "recording:make", "total_steps": 32, "eval_episodes": 1}
    assert hetnet.run_sweep({"base": base, "grid": {"env_args": [options]}}, "out")[0]["status"] == "done"
    [folder] = Path("out").glob("*seed0*")
    assert f"got {options}" in (folder / "log.txt").read_text() and report.main(["out"]) == 0
    assert hetnet.Config(config=folder / "config.yaml").env_args == options
    alike = [{"x": value} for value in ((1, 2), [1, 2], {1: 2}, {"1": 2})]
    assert len(read_trials({"base": base, "grid": {"env_args": alike}})) == 4
