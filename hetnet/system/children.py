"""Keeping track of the processes that a user's code starts, so that none outlives this one, however it ends."""

import atexit
import multiprocessing.util  # noqa: F401  # its exit hook must be older than ours
import os
import secrets
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psutil

from hetnet.system import sweeper

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


def start_helper(arguments: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """A Python process that starts with the stop signals blocked: Slurm sends them to every process of a job."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        command = [sys.executable, "-P", *arguments]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True, **options)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _Sweeper:
    def __init__(self) -> None:
        self.prefix = f"{secrets.token_hex(8)}/"
        environment = {name: value for name, value in os.environ.items() if name != sweeper.MARK}
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = start_helper([sweeper.__file__, self.prefix], bufsize=0, env=environment, **pipes)
        assert self.process.stdin is not None
        self.pipe = self.process.stdin
        atexit.register(self.pipe.close)  # before multiprocessing waits for a child that may be stuck

    def register(self, pid: int) -> None:
        with suppress(OSError, ValueError):
            self.pipe.write(b"%d\n" % pid)

    def register_new_children(self, earlier: set[psutil.Process]) -> None:
        for child in set(psutil.Process().children()) - earlier:
            self.register(child.pid)


_sweeper: _Sweeper | None = None
_starting = threading.Lock()
_adopting: set[int] = set()  # the threads that are inside `adopting`


def _after_fork() -> None:
    """A fork that does not exec shows no mark in its environment, so it reports its own pid to the sweeper."""
    global _sweeper, _starting
    if _sweeper:
        if threading.get_ident() in _adopting:
            _sweeper.register(os.getpid())
        _sweeper.pipe.close()
    _sweeper, _starting = None, threading.Lock()
    _adopting.clear()


os.register_at_fork(after_in_child=_after_fork)


def _running_sweeper() -> _Sweeper:
    global _sweeper
    with _starting:
        _sweeper = _sweeper or _Sweeper()
        return _sweeper


def new_mark() -> str:
    """A value of `sweeper.MARK` for one subprocess and all that it starts."""
    return f"{_running_sweeper().prefix}{secrets.token_hex(8)}"


@contextmanager
def adopting(thorough: bool) -> Iterator[None]:
    """Processes started inside end with this one. `thorough` also finds those that do not inherit `os.environ`.

    All threads share the mark in `os.environ`, so only the main thread sets it. In the others, only forks are tracked.
    """
    if (thread := threading.get_ident()) in _adopting and not thorough:
        yield
        return
    running = _running_sweeper()
    with ExitStack() as stack:
        if thread not in _adopting:
            _adopting.add(thread)
            stack.callback(_adopting.discard, thread)
        if threading.current_thread() is threading.main_thread():
            stack.callback(_set_mark, os.environ.get(sweeper.MARK))
            _set_mark(running.prefix)
            if thorough:
                stack.callback(running.register_new_children, set(psutil.Process().children()))
        yield


def _set_mark(mark: str | None) -> None:
    os.environ.pop(sweeper.MARK, None)
    if mark:
        os.environ[sweeper.MARK] = mark
