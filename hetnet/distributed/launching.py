"""The master's end of the fork server. A process has one server, which stays for its later runs."""

import os
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from weakref import WeakSet

from hetnet.system.children import start_helper

_private_ends: WeakSet[Connection] = WeakSet()


def private_pipe() -> tuple[Connection, Connection]:
    """The master's end, which no fork of the master keeps open, and the far end."""
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(True)  # whatever socket.setdefaulttimeout says
    near, far = (Connection(end.detach()) for end in ends)
    _private_ends.add(near)
    return near, far


def lifeline() -> tuple[Connection, Connection]:
    """Like `private_pipe`, but a real pipe: closing a socket sends no signal while a thread is waiting on it."""
    far, near = Pipe(duplex=False)
    _private_ends.add(near)
    return near, far


class ForkServer:
    def __init__(self) -> None:
        (self._control, far_control), (self._lifeline, far_lifeline) = private_pipe(), lifeline()
        files = far_control.fileno(), far_lifeline.fileno()
        # NumPy's BLAS sizes its thread pool on import.
        environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ}
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        script = "from hetnet.distributed.forkserver import main; main()"
        arguments = [*(f"-W{option}" for option in sys.warnoptions), "-c", script, *map(str, files)]
        with far_control, far_lifeline, open(os.devnull, "rb") as nothing:  # noqa: PTH123
            self.process = start_helper(arguments, stdin=nothing, env=environment, pass_fds=files)

    def request(self, files: Sequence[int]) -> None:
        """If the server is gone, the files are simply closed, and the subprocess shows as dead."""
        with suppress(OSError), socket.socket(fileno=os.dup(self._control.fileno())) as control:
            control.setblocking(True)
            socket.send_fds(control, [b"."], files)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self._control.close()
        self._lifeline.close()


_server: ForkServer | None = None
_lock = threading.Lock()


def _after_fork() -> None:
    global _server, _lock
    for end in _private_ends:
        end.close()
    _server, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)


def fork_server() -> ForkServer:
    """Returns at once, so that a new server's imports overlap the master's own set-up."""
    global _server
    with _lock:
        if _server is None or _server.process.poll() is not None:
            _server = ForkServer()
        return _server
