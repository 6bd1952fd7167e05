"""However a run ends, it saves, leaves no process behind, and its status tells the truth."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import hetnet
import hetnet.evaluate
from hetnet.storage.checkpoints import find_checkpoint
from hetnet.storage.folder import read_metrics
from hetnet.system import user_code, watchdog
from processes import TINY, family_of, finish, flags, gone, launch, run, train, wait_for
from simulators import Troubled, Wandering, misbehave
from toy_callbacks import EachEpoch

SHORT = TINY | {"num_envs": 2, "total_steps": 64, "run_dir": "run", "save_every": 0, "eval_episodes": 1}
ENDLESS = SHORT | {"total_steps": 10**9}
IMPATIENT = "from hetnet.system import watchdog; watchdog.GRACE = 1"
FIRST_EVALUATION = 4  # of the environments that one process opens: two for the check, and two for training


def steps_saved():
    return find_checkpoint("run").training["steps"]


def logged(process):
    return wait_for(lambda: read_metrics(Path("run")) or process.poll() is not None)


@pytest.fixture
def armed_when_hanging(monkeypatch):
    """The watch runs out only once the fault has begun, so that a busy machine cannot set it off."""
    tick = watchdog._tick

    def gated(thread, watch):
        if Path("hanging").exists():
            tick(thread, watch)

    monkeypatch.setattr(watchdog, "_tick", gated)
    monkeypatch.setattr(user_code, "LEAST_START_TIMEOUT", 0)
    monkeypatch.setattr(Troubled, "opened", 0)


def test_a_lost_output_harms_neither_the_master_nor_a_worker():
    settings = SHORT | {"nprocesses": 2, "num_envs": 4, "env_name": "simulators:Chatty", "max_restarts": 0}
    steps = 320  # they print more than a pipe holds, so the run cannot end before the pipe is closed
    process = launch("-m", "hetnet.train", *flags(**settings | {"total_steps": steps}), stderr=subprocess.STDOUT)
    process.stdout.readline(), process.stdout.close()  # as `head` does
    assert process.wait() == 0 and steps_saved() == steps


def test_ctrl_c_through_tee_saves():
    process = launch("-m", "hetnet.train", *flags(**ENDLESS), stderr=subprocess.STDOUT)
    logged(process), process.stdout.close()
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 130 and steps_saved() >= read_metrics(Path("run"))[-1]["env_steps"]


def test_a_closed_terminal_saves():
    terminal, inside = pty.openpty()
    own_it = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); from hetnet.__main__ import main; main()"
    process = launch("-c", own_it, "train", *flags(**ENDLESS), stdin=inside, stdout=inside, stderr=inside)
    os.close(inside)
    while not read_metrics(Path("run")):
        os.read(terminal, 10_000)
    family = family_of(process)
    os.close(terminal)
    assert process.wait() == 128 + signal.SIGHUP and steps_saved() and wait_for(lambda: all(map(gone, family)))


def test_under_nohup_a_hangup_changes_nothing():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert (
            len(hetnet.fit(**SHORT, callbacks=[EachEpoch(lambda _: signal.raise_signal(signal.SIGHUP))]).metrics) == 4
        )
    finally:
        signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize(
    ("strategy", "starts"), [("sync", True), pytest.param("downpour", False, marks=pytest.mark.slow)]
)
def test_sigterm_while_a_worker_is_being_replaced(strategy, starts):
    settings = ENDLESS | {"nprocesses": 2, "strategy": strategy, "max_restarts": 1}
    process = train("" if starts else IMPATIENT, **settings, env_name="simulators:SlowToRestart")
    wait_for(Path("restarting").exists)
    for member in (family := [psutil.Process(process.pid), *family_of(process)]):  # as Slurm does
        member.terminate()
    if starts:
        Path("go").touch()
    result = finish(process)
    assert result.returncode == 128 + signal.SIGTERM and "Traceback" not in result.stderr, result.stderr
    assert steps_saved() and wait_for(lambda: all(map(gone, family)))


@pytest.mark.parametrize(("how", "told"), [("exit", r"sys.exit(0)"), ("raise", "simulator broke"), ("hang", "stalled")])
@pytest.mark.usefixtures("armed_when_hanging")
def test_a_failed_evaluation_costs_only_itself(how, told, caplog):
    options = {"how": how, "where": "step", "from_copy": FIRST_EVALUATION, "to_copy": FIRST_EVALUATION + 1}
    lines = hetnet.fit(env=Troubled, **SHORT | {"eval_every": 2}, env_args=options, worker_timeout=1).metrics
    assert ["eval" in line for line in lines] == [False, False, False, True] and told in caplog.text


def test_a_failed_closing_evaluation_is_told_by_the_status():
    options = ["how=exit", "where=reset", f"from_copy={FIRST_EVALUATION}"]
    settings = SHORT | {"eval_every": 9, "env_name": "simulators:Troubled"}
    result = run("-m", "hetnet.train", *flags(**settings), "--env_args", *options)
    assert result.returncode == 1 and "closing evaluation failed" in result.stderr and steps_saved() == 64


@pytest.mark.parametrize("where", ["init", "reset", "step"])
@pytest.mark.parametrize("from_copy", [0, 2], ids=["in the check", "in training"])
@pytest.mark.parametrize(("how", "told"), [("exit", r"sys.exit\(0\)"), ("hang", "stalled for 0.5 s")])
@pytest.mark.usefixtures("armed_when_hanging")
def test_every_call_into_an_environment_is_watched(where, from_copy, how, told):
    options = {"how": how, "where": where, "from_copy": from_copy}
    with pytest.raises(hetnet.TrainingError, match=f"(?s){told}.*in misbehave"):
        hetnet.fit(env=Troubled, **SHORT, env_args=options, worker_timeout=0.5)


@pytest.mark.usefixtures("armed_when_hanging")
def test_a_hang_in_close_is_only_a_warning(caplog):
    options = {"how": "hang", "where": "close"}
    run = hetnet.fit(env=Troubled, **SHORT | {"eval_every": 9}, env_args=options, worker_timeout=0.5)
    assert run.metrics[-1]["eval"]["team_return"] == 5 and caplog.text.count("closing the environment stalled") == 3


@pytest.mark.parametrize("how", ["exit", "hang"])
@pytest.mark.usefixtures("armed_when_hanging")
def test_a_callback_is_watched_and_the_run_saved(how):
    class Faulty(hetnet.Callback):
        def on_epoch(self, run, line):
            misbehave(how)

    with pytest.raises(hetnet.TrainingError, match="the callback Faulty"):
        hetnet.fit(**SHORT, callbacks=[Faulty], worker_timeout=0.5)
    assert steps_saved() == 16


@pytest.mark.parametrize(
    ("how", "status"), [pytest.param("hang", 128 + signal.SIGTERM, marks=pytest.mark.slow), ("deaf", 1)]
)
def test_sigterm_ends_a_hang_in_an_evaluation_and_saves(how, status):
    settings = ENDLESS | {"eval_every": 1, "env_name": "simulators:Troubled", "worker_timeout": 10**6}
    Path("settings.yaml").write_text(json.dumps({"env_args": {"how": how, "where": "close", "from_copy": 4}}))
    process = train(IMPATIENT if how == "deaf" else "", **settings, config="settings.yaml")
    wait_for(Path("hanging").exists)
    process.terminate()
    result = finish(process)
    assert result.returncode == status and "stalled" in result.stderr and steps_saved() == 16


def test_a_fork_server_that_never_answers_is_given_up():
    prelude = (
        "import os, signal; from hetnet.distributed import launching, pool; pool.LEAST_START_TIMEOUT = 0\n"
        "os.kill(pid := launching.fork_server().process.pid, signal.SIGSTOP); print(pid, flush=True)\n"
        "from hetnet.system import watchdog; watchdog._tick = lambda *_: None"
    )
    result = finish(train(prelude, **SHORT | {"nprocesses": 2}, worker_timeout=1))
    assert result.returncode == 1 and "the fork server is silent" in result.stderr
    assert not psutil.pid_exists(int(result.stdout))


def test_the_children_of_all_environments_end_with_a_killed_master():
    process = train(**ENDLESS | {"nprocesses": 2}, env_name="simulators:Parent")
    logged(process)
    children = [psutil.Process(int(pid)) for pid in Path("pids").read_text().split()]
    assert len(children) == 3 * 5 and not any(map(gone, children))
    for member in (family := family_of(process)):
        if "forkserver" in " ".join(member.cmdline()):  # even frozen ones
            member.suspend()
    process.kill()
    assert wait_for(lambda: all(map(gone, children + family)))
    finish(process)


def test_a_child_that_multiprocessing_would_wait_for_does_not_hold_the_exit():
    Path("leaky.py").write_text(
        "import multiprocessing, time, toy_envs\ndef make():\n"
        "    multiprocessing.get_context('fork').Process(target=time.sleep, args=(10_000,)).start()\n"
        "    return toy_envs.Constant()"
    )
    assert finish(train(**SHORT, env_name="leaky:make")).returncode == 0


def test_an_environment_that_changes_folder_moves_no_file(tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.setenv("ELSEWHERE", str(elsewhere))
    for run_dir in ("run", None):
        run = hetnet.fit(env=Wandering, **SHORT | {"run_dir": run_dir, "eval_every": 1})
        assert len(read_metrics(run.dir)) == 4 and find_checkpoint(run.dir, best=True) and Path.cwd() == tmp_path
    assert hetnet.evaluate.main(["run", "--trust_code", "--episodes", "1", "--dump", "out.npz"]) == 0
    assert Path("out.npz").exists() and not list(elsewhere.iterdir())
