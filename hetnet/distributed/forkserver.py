"""The fork server: a process that imports torch once, and forks a subprocess for each request of its master.

The standard library's needs a short TMPDIR and blocking sockets, cannot serve a daemon, dies of a job's stop signal,
and waits for ever. This one speaks over an inherited socket, and its master never waits for it.
"""

import gc
import importlib
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import NamedTuple, NoReturn

from hetnet.system.children import STOP_SIGNALS
from hetnet.system.output import STANDARD_ERROR, STANDARD_OUTPUT, forgiving_output

PRELOAD = ("torch", "hetnet.distributed.worker", "hetnet.runs.trainer")  # shared by all subprocesses
REAPING_PERIOD = 0.05


class Request(NamedTuple):
    """The files that the master hands over, in order."""

    launch: int  # a pickled `Launch`
    pipe: int
    lifeline: int  # the master holds the other end and never writes, so it wakes only when the master closes it
    status: int  # gets ("pid", number) from the subprocess, and ("exit", code) from the server
    shared_memory: int
    stdout: int
    stderr: int


class Launch(NamedTuple):
    """What to run, and the master's environment and paths, since the server's may be from an earlier run."""

    target: Callable[[Connection, int], None]  # gets the pipe and the shared memory's file
    environment: dict[str, str]
    folder: str
    path: list[str]
    arguments: list[str]


def main() -> None:
    control, lifeline = socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])
    _leave_signals_to_master()
    _kill_when_closed(lifeline, os.getpid())
    gc.disable()  # imports leave no garbage, and looking for it slows them
    for name in PRELOAD:
        importlib.import_module(name)
    gc.freeze()  # a collection in a subprocess would touch, and so copy, every shared object
    gc.enable()
    statuses: dict[int, Connection] = {}
    while True:
        if wait([control], REAPING_PERIOD if statuses else None):
            message, files, *_ = socket.recv_fds(control, 1, len(Request._fields))
            if not message:
                os._exit(0)
            request = Request(*files)
            if (pid := os.fork()) == 0:
                for status in statuses.values():
                    status.close()
                control.close()
                os.close(lifeline)
                _run_subprocess(request)
            statuses[pid] = Connection(os.dup(request.status))
            for file in files:
                os.close(file)
        while statuses and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            with statuses.pop(ended[0]) as status, suppress(OSError):
                status.send(("exit", os.waitstatus_to_exitcode(ended[1])))


def _run_subprocess(request: Request) -> NoReturn:
    try:
        os.setsid()  # so that whatever an environment starts can be ended with the subprocess
        os.register_at_fork(after_in_child=_restore_signals)
        for file in request:
            os.set_inheritable(file, False)
        _die_with_master(request.lifeline)
        with Connection(request.status) as status:
            status.send(("pid", os.getpid()))
        for file, number in ((request.stdout, STANDARD_OUTPUT), (request.stderr, STANDARD_ERROR)):
            os.dup2(file, number)
            os.close(file)
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        with os.fdopen(request.launch, "rb") as file_object:
            launch: Launch = pickle.load(file_object)
        os.environ.clear()
        os.environ.update(launch.environment)
        os.chdir(launch.folder)
        sys.path[:], sys.argv[:] = launch.path, launch.arguments
        with forgiving_output():
            launch.target(Connection(request.pipe), request.shared_memory)
        os.killpg(0, signal.SIGKILL)  # the master may be gone, and the lifeline is about to close with this process
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _leave_signals_to_master() -> None:
    """Slurm signals every process of a job, and the master needs its workers in order to save."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # unlike SIG_IGN, this is not passed on to a simulator
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _restore_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def _kill_when_closed(lifeline: int, owner: int) -> None:
    """The kernel sends the signal, so it ends a process that is frozen or stuck in native code too."""
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, owner)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)


def _die_with_master(lifeline: int) -> None:
    _kill_when_closed(lifeline, -os.getpid())

    def watch() -> None:  # for other systems, and for a master that closed it before the line above
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
