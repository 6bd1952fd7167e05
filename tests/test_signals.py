"""Real processes, real signals."""

import os
import signal
import time
from pathlib import Path

import psutil
import pytest
import torch

import hetnet
from hetnet.runs.folder import read_metrics
from processes import TINY, finish, flags, gone, launch, run, wait_for
from soak import soak

ENDLESS = TINY | {"nprocesses": 2, "total_steps": 10**9, "run_dir": "my run"}
STALLING = """
import pathlib, time, hetnet
from toy_envs import Constant

class Stalling(Constant):
    def step(self, action):
        if self.total == 9:
            pathlib.Path(f"stalled{hetnet.worker_info().rank}").touch()
            time.sleep(1000)
        return super().step(action)

hetnet.fit(hetnet.Config(nprocesses=2, num_envs=2, worker_timeout=%s), env=Stalling)
"""


def started(settings):
    process = launch("-m", "hetnet.train", *flags(**settings))
    wait_for(lambda: read_metrics(Path(settings["run_dir"])) or process.poll() is not None)
    return process, psutil.Process(process.pid).children(recursive=True)


def test_a_scheduled_run_stopped_by_sigterm_resumes_bit_for_bit():
    settings = ENDLESS | {"total_steps": 32 * 60, "epoch_size": 7, "entr_final": 0}
    process, family = started(settings)
    for member in (process, *family):  # as Slurm does
        member.send_signal(signal.SIGTERM)
    result = finish(process)
    assert result.returncode == 128 + signal.SIGTERM and "python -m hetnet.train --resume 'my run'" in result.stdout
    assert not result.stderr and wait_for(lambda: all(map(gone, family)), 5)
    resumed, whole = (
        hetnet.fit(hetnet.Config(resume="my run")),
        hetnet.fit(hetnet.Config(**settings | {"run_dir": "whole"})),
    )
    torch.testing.assert_close(resumed.policy._weights, whole.policy._weights, atol=0, rtol=0)
    assert [line["policy_loss"] for line in resumed.metrics] == [line["policy_loss"] for line in whole.metrics]


@pytest.mark.parametrize(("number", "strategy"), [(signal.SIGINT, "sync"), (signal.SIGUSR1, "warehouse")])
def test_other_signals_save_and_exit(number, strategy):
    process, _ = started(ENDLESS | {"strategy": strategy, "save_every": 0})
    os.killpg(process.pid, number)  # as a terminal does
    result = finish(process)
    assert result.returncode == 128 + number and "Traceback" not in result.stderr
    assert hetnet.load_policy("my run").config.strategy == strategy


@pytest.mark.parametrize("how", ["second Ctrl-C", "master killed"])
def test_busy_workers_go_at_once(how):
    Path("unguarded.py").write_text(STALLING % 0)
    process = launch("unguarded.py")
    wait_for(lambda: Path("stalled0").exists() and Path("stalled1").exists())
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for number in [signal.SIGKILL] if how == "master killed" else [signal.SIGINT] * 2:
        assert process.poll() is None
        process.send_signal(number)
        time.sleep(0.3)
    assert wait_for(lambda: all(map(gone, family)), 5) and finish(process).returncode != 0
    assert not list(Path("/dev/shm").glob(f"torch_{process.pid}_*"))


def test_a_stall_in_the_master_ends_the_run_with_its_stack():
    result = finish(launch("-c", STALLING % 2))
    assert result.returncode == 1 and "stalled for 2 s" in result.stderr and "in step" in result.stderr


def test_a_script_needs_neither_a_main_guard_nor_quit():
    Path("script.py").write_text(
        "import hetnet\nfrom toy_trainers import Counter\nprint('top')\n"
        "trainer = hetnet.MultiProcessTrainer(hetnet.Config(nprocesses=3), lambda: Counter())\n"
        "print(trainer.train_batch(0)[0]['num_steps'])"
    )
    result = run("script.py")
    assert (result.returncode, result.stdout, result.stderr) == (0, "top\n3\n", "")


def test_short_soak():
    settings = TINY | {"nprocesses": 3, "total_steps": 32 * 150, "max_steps": 4}
    counts = soak(Path("run"), flags(**settings), worker_hits=4, master_kills=2)
    assert counts["workers_killed"] + counts["workers_frozen"] == 4
    last = read_metrics(Path("run"))[-1]
    assert last["env_steps"] >= 32 * 150 and last["worker_restarts"] > 0
