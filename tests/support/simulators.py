"""Environments that misbehave as real simulators do."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import hetnet
from toy_envs import Constant


def touch(name):
    Path(name).touch()


def misbehave(how):
    if how == "exit":
        sys.exit(0)
    if how == "raise":
        raise RuntimeError("the simulator broke")
    if how == "deaf":  # as native code is, to Python's signal handlers
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        touch("hanging")
        time.sleep(10_000)
    finally:
        Path("hanging").unlink()


class Troubled(Constant):
    """Misbehaves in the method `where`, in this process's instances from number `from_copy` to before `to_copy`."""

    opened = 0

    def __init__(self, how, where, from_copy=0, to_copy=10**9):
        super().__init__()
        self.how, self.where = how, where if from_copy <= Troubled.opened < to_copy else None
        Troubled.opened += 1
        self.call("init")

    def call(self, name):
        if name == self.where:
            misbehave(self.how)

    def reset(self, seed=None, options=None):
        self.call("reset")
        return super().reset(seed)

    def step(self, action):
        self.call("step")
        return super().step(action)

    def close(self):
        self.call("close")


class Chatty(Constant):
    def step(self, action):
        print("a step" * 100, flush=True)
        print("a step", file=sys.stderr)
        return super().step(action)


class Native(Constant):
    """Prints from C, at once and as the process ends, and through a child."""

    def reset(self, seed=None, options=None):
        import atexit

        os.write(1, b"written\n")
        ctypes.CDLL(None).printf(b"buffered\n")
        subprocess.run(["echo", "child"], check=True)
        atexit.register(os.write, 1, b"unloading\n")
        return super().reset(seed)


class Parent(Constant):
    """Starts processes in every way, ends none, and writes their ids into `pids`."""

    def __init__(self):
        super().__init__()
        forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=(1000,), daemon=True)
        forked.start()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        ways = ({}, {"start_new_session": True}, {"env": {"PATH": os.defpath}})
        self.children = [subprocess.Popen(["sleep", "1000"], **quiet, **way) for way in ways]
        with Path("pids").open("a") as file:
            print(forked.pid, *(child.pid for child in self.children), file=file)
        subprocess.run("sleep 1000 & echo $! >> pids", shell=True, check=True, **quiet)


class Wandering(Constant):
    def reset(self, seed=None, options=None):
        os.chdir(os.environ["ELSEWHERE"])
        return super().reset(seed)


class Exclusive(Constant):
    """Allows one instance in a process, and logs each opening and closing."""

    in_use = False

    def __init__(self, **options):
        assert not Exclusive.in_use, "only one simulator may run in a process"
        super().__init__(**options)
        Exclusive.in_use = True
        self.note("open")

    def close(self):
        Exclusive.in_use = False
        self.note("close")

    def note(self, event):
        with Path("events").open("a") as file:
            print(event, file=file)


class SlowToRestart(Constant):
    """The first worker 1 dies, and the one that replaces it waits in its start until `go` exists."""

    def __init__(self):
        super().__init__()
        self.info = hetnet.worker_info()
        if self.info.restarts:
            touch("restarting")
            while not Path("go").exists():
                time.sleep(0.02)

    def step(self, action):
        if (self.info.rank, self.info.restarts, self.total) == (1, 0, 20):
            os._exit(1)
        return super().step(action)
