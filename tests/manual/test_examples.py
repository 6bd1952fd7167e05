"""The programs in `examples/`, from end to end, but short."""

import re
import runpy
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hetnet.storage.folder import read_metrics
from processes import ROOT

SHORT = {"num_envs": 8, "hid_size": 8, "nprocesses": 1, "eval_episodes": 2, "epoch_size": 2}


def main_of(name):
    return runpy.run_path(str(ROOT / "examples" / name))["main"]


@pytest.mark.slow
def test_drones(capsys):
    main_of("drones.py")("run", 512, comm_passes=1, **SHORT)
    assert re.search(r"every fire in \d+% of its flights", capsys.readouterr().out)
    assert read_metrics(Path("run"))[-1]["eval"]["info"]["fuel"] > 0
    assert EventAccumulator("run").Reload().Tags()["images"] == ["policy"]


@pytest.mark.slow
def test_tag(capsys):
    main_of("tag.py")("run", 512, episodes=2, video_frames=0, **SHORT)
    assert len(re.findall(r"^ *(chasers|runner) \d( +\S+ \+/- \S+){3}$", capsys.readouterr().out, re.MULTILINE)) == 6


def test_slow_simulator(capsys):
    main_of("slow_simulator.py")("run", 4000, env_args={"wait": 0}, **SHORT | {"num_envs": 16, "lrate": 0.02})
    assert re.search(r"Lengths by epoch: (1 )+(2 )+(4 )+8", capsys.readouterr().out)


@pytest.mark.slow
def test_microgrid(capsys, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    main_of("microgrid_limits.py")("run", 2000, **SHORT)
    printed = capsys.readouterr().out
    assert printed.count("Constraint: overload <= 0.01") == 2 and "Team less baseline" in printed
    assert Path("run/team/action_filter/microgrid_rules.py").exists()
