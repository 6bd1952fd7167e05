"""The run that `soak.py` injects faults into. A file in the folder `orders` sets off the fault of its name once."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np

import hetnet
from hetnet.__main__ import main
from hetnet.evaluation.episodes import play_until_tight

ORDERS = Path(os.environ["SOAK_FOLDER"], "orders")


def ordered(fault: str) -> bool:
    try:
        (ORDERS / fault).unlink()
    except FileNotFoundError:
        return False
    return True


class Simulator(gymnasium.Env):
    """Prints, changes folder, and has a process of its own."""

    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self) -> None:
        self.child = subprocess.Popen(["sleep", "100000"], start_new_session=True)
        self.role = "simulator" if hetnet.worker_info().rank else None

    def reset(self, seed=None, options=None):
        if hetnet.worker_info().restarts and ordered("slow restart"):
            time.sleep(1)
        os.chdir(ORDERS)
        self.time = 0
        print("a new episode")
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.misbehave("raises", "exits", "hangs")
        self.time += 1
        return np.full(1, self.time, np.float32), float(action), self.time == 4, False, {}

    def close(self) -> None:
        self.misbehave("hangs in close")
        self.child.kill()
        self.child.wait()

    def misbehave(self, *ways: str) -> None:
        frame, role = sys._getframe(), self.role
        while frame := frame.f_back:
            if frame.f_code is play_until_tight.__code__:
                role = "evaluation"
        for way in ways:
            if role and ordered(f"{role} {way}"):
                if way == "exits":
                    sys.exit(0)
                if way == "raises":
                    raise RuntimeError("the simulator broke")
                time.sleep(10_000)


def fsync(descriptor: int, real=os.fsync) -> None:
    """A full disk, and a save that is slow enough to be killed in."""
    if ordered("disk full"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if "checkpoints" in str(Path(f"/proc/self/fd/{descriptor}").resolve()):
        if ordered("no room for a checkpoint"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if ordered("master killed while saving"):
            time.sleep(10_000)
    real(descriptor)


if __name__ == "__main__":
    os.fsync = fsync
    main()
