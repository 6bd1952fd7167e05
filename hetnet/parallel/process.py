"""`MultiProcessWorker`: the master's handle on one worker subprocess."""

import multiprocessing
import os
import pickle
import signal
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import forkserver, util
from multiprocessing.connection import Connection
from types import ModuleType

import psutil
from torch import Tensor

from hetnet.parallel.worker import Command, Reply
from hetnet.parallel.worker_main import Failure, serve
from hetnet.system.identity import WorkerInfo

# Imported once in the fork server and shared by all workers. Making an optimizer imports torch._dynamo.
_PRELOAD = ["torch", "torch._dynamo", "hetnet.parallel.worker_main", "hetnet.learning.trainer"]
_CONTEXT = multiprocessing.get_context("forkserver")


@contextmanager
def _hidden_main() -> Iterator[None]:
    """Keep children from running the user's script again. They need nothing from it: makers travel by value."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def start_fork_server() -> None:
    """Returns at once, so that the server's imports overlap the master's own set-up."""
    _CONTEXT.set_forkserver_preload(_PRELOAD)
    # NumPy's BLAS sizes its thread pool on import.
    limits = {name: "1" for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS") if name not in os.environ}
    os.environ.update(limits)
    try:
        with _hidden_main():
            forkserver.ensure_running()
    finally:
        for name in limits:
            del os.environ[name]


class MultiProcessWorker:
    """A subprocess that builds a trainer and obeys commands from a pipe. The trainers start and replace these."""

    def __init__(self, spec: bytes, info: WorkerInfo, buffers: dict[str, Tensor], slot: int, timeout: float) -> None:
        start_fork_server()
        near, far = socket.socketpair()
        # A worker that freezes halfway through a message must not hang the master.
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            near.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", int(timeout), int(timeout % 1 * 1e6)))
        self._pipe = Connection(near.detach())
        far_lifeline, self._lifeline = _CONTEXT.Pipe(duplex=False)
        util.register_after_fork(self._lifeline, Connection.close)  # a fork of the master must not keep it open
        with Connection(far.detach()) as far_pipe, far_lifeline, _hidden_main():
            # Not a daemon, since some environments start processes of their own.
            self._process = _CONTEXT.Process(
                target=serve,
                args=(far_pipe, far_lifeline, spec, info, buffers, slot, dict(os.environ)),
                name=f"hetnet-worker-{info.rank}",
            )
            self._process.start()
        assert self._process.pid is not None
        self.pid = self._process.pid

    def fileno(self) -> int:
        return self._pipe.fileno()

    def alive(self) -> bool:
        """Asks the system, since the fork server that would report a death may itself have been killed."""
        try:
            return psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def send(self, command: Command | None) -> None:
        """None asks the worker to leave. A worker that cannot be reached shows as a failure in `receive`."""
        try:
            self._pipe.send_bytes(pickle.dumps(command))
        except OSError:
            self._kill()

    def receive(self) -> Reply | Failure:
        try:
            reply: Reply | Failure = pickle.loads(self._pipe.recv_bytes())
        except (EOFError, OSError):
            return self.death()
        return reply

    def death(self) -> Failure:
        self._process.join(1)
        code = self._process.exitcode
        if code is None:
            return Failure("stopped in the middle of a message")
        if code == -signal.SIGKILL:
            return Failure("was killed by SIGKILL (the kernel sends that when memory runs out)")
        return Failure(f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}")

    def stop(self, patience: float = 0.0) -> None:
        """Give it `patience` seconds to leave, then kill it and its children. It can write nothing after this."""
        with suppress(OSError):
            self._pipe.poll(patience)
        self._kill()
        self._process.join(10)
        self._pipe.close()
        self._lifeline.close()
        if self._process.exitcode is not None:
            self._process.close()

    def _kill(self) -> None:
        self._process.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
