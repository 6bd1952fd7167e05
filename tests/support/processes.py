"""Running the commands as people do, in real processes."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
ROOT = TESTS.parent
TINY = {"num_envs": 8, "rollout_steps": 4, "hid_size": 8, "epoch_size": 2, "eval_every": 0, "nprocesses": 1}
TINY |= {"video_frames": 0}
PLAIN = TINY | {"config": "short_rollouts"}  # no bonus, no regulators and few schedules, for results worked out by hand


def flags(**settings):
    return [word for name, value in settings.items() for word in (f"--{name}", str(value))]


def launch(*words, **options):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(SUPPORT), *sys.path[1:]])} | options.pop("env", {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True} | options
    return subprocess.Popen([sys.executable, *map(str, words)], env=environment, text=True, **options)


def finish(process, timeout=500):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run(*words, **options):
    return finish(launch(*words, **options))


def wait_for(condition, seconds=500):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def train(prelude="", **settings):
    """The train command, after some lines of Python."""
    return launch("-c", f"{prelude}\nfrom hetnet.__main__ import main; main()", "train", *flags(**settings))


def family_of(process):
    return psutil.Process(process.pid).children(recursive=True)
