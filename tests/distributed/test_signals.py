"""Real processes, real signals."""

import os
import signal
from pathlib import Path

import psutil
import pytest
import torch

import hetnet
from hetnet.runs.stopping import StopRequest
from hetnet.storage.folder import read_metrics
from processes import TINY, family_of, finish, flags, gone, launch, run, wait_for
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

hetnet.fit(hetnet.Config(nprocesses=2, num_envs=2, worker_timeout=0, total_steps=500), env=Stalling)
"""


def started(settings):
    process = launch("-m", "hetnet.train", *flags(**settings))
    wait_for(lambda: read_metrics(Path(settings["run_dir"])) or process.poll() is not None)
    return process, psutil.Process(process.pid).children(recursive=True)


@pytest.mark.slow
def test_a_scheduled_run_stopped_by_sigterm_resumes_bit_for_bit():
    settings = ENDLESS | {"total_steps": 32 * 60, "epoch_size": 7, "entr_final": 0}
    script = f"""
import hetnet, pathlib, time
class Hold(hetnet.Callback):
    def on_epoch(self, run, line):
        while line["epoch"] == 2 and not pathlib.Path("go").exists():
            time.sleep(0.02)
hetnet.fit(**{settings}, callbacks=[Hold])
"""
    process = launch("-c", script)
    wait_for(lambda: read_metrics(Path("my run")))
    for member in (family := [psutil.Process(process.pid), *family_of(process)]):  # as Slurm does
        member.send_signal(signal.SIGTERM)
    Path("go").touch()
    result = finish(process)
    assert result.returncode == 128 + signal.SIGTERM and "resume='my run'" in result.stdout
    assert not result.stderr and wait_for(lambda: all(map(gone, family)))
    resumed = hetnet.fit(resume="my run", callbacks=[hetnet.Callback])  # in the place of the script's own
    whole = hetnet.fit(**settings | {"run_dir": "whole"})
    torch.testing.assert_close(resumed.policy.trained.weights, whole.policy.trained.weights, atol=0, rtol=0)
    assert [line["policy_loss"] for line in resumed.metrics] == [line["policy_loss"] for line in whole.metrics]


@pytest.mark.parametrize(
    ("number", "strategy"), [(signal.SIGINT, "sync"), pytest.param(signal.SIGUSR1, "warehouse", marks=pytest.mark.slow)]
)
def test_other_signals_save_and_exit(number, strategy):
    process, _ = started(ENDLESS | {"strategy": strategy, "save_every": 0})
    os.killpg(process.pid, number)  # as a terminal does
    result = finish(process)
    assert result.returncode == 128 + number and "Traceback" not in result.stderr
    assert hetnet.load_policy("my run").config.strategy == strategy


@pytest.mark.parametrize("how", ["second Ctrl-C", "master killed"])
@pytest.mark.sampled(1)
def test_busy_workers_go_at_once(how):
    Path("unguarded.py").write_text(STALLING)
    process = launch("unguarded.py")
    wait_for(lambda: Path("stalled0").exists() and Path("stalled1").exists())
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    if how == "second Ctrl-C":
        process.send_signal(signal.SIGINT)
        assert any("Ctrl-C again" in line for line in process.stderr)
        wait_for(lambda: family[0].status() == psutil.STATUS_SLEEPING)  # Python misses a signal on its way into a sleep
    process.send_signal(signal.SIGKILL if how == "master killed" else signal.SIGINT)
    assert wait_for(lambda: all(map(gone, family))) and finish(process).returncode != 0


def test_a_second_ctrl_c_counts_while_the_first_is_still_being_told(monkeypatch):
    def answer_at_once(*_, write=os.write):
        os.write = write
        signal.raise_signal(signal.SIGINT)

    with StopRequest(), pytest.raises(KeyboardInterrupt):
        monkeypatch.setattr(os, "write", answer_at_once)
        signal.raise_signal(signal.SIGINT)


@pytest.mark.slow
def test_a_script_needs_neither_a_main_guard_nor_quit():
    Path("script.py").write_text(
        "import hetnet\nfrom toy_trainers import Counter\nprint('top')\n"
        "trainer = hetnet.MultiProcessTrainer(hetnet.Config(nprocesses=3), lambda: Counter())\n"
        "print(trainer.train_batch(0)[0]['num_steps'])"
    )
    result = run("script.py")
    assert (result.returncode, result.stdout, result.stderr) == (0, "top\n3\n", "")


@pytest.mark.slow
def test_short_soak():
    faults = ["worker killed", "simulator raises", "evaluation raises", "master killed", "disk full"]
    assert soak(Path(), exact=False, faults=faults).total() == 5
    assert read_metrics(Path("run"))[-1]["worker_restarts"] > 0
