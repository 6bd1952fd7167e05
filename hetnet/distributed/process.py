"""The master's handle on one subprocess, and its two uses: a worker that trains, and a single call."""

import math
import os
import pickle
import signal
import socket
import struct
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import psutil
import torch

from hetnet.distributed.forkserver import Launch, Request
from hetnet.distributed.launching import fork_server, lifeline, private_pipe
from hetnet.distributed.shared_memory import Buffers, memory_file
from hetnet.distributed.worker import Failure, serve
from hetnet.system import sweeper
from hetnet.system.children import new_mark
from hetnet.system.errors import TrainingError
from hetnet.system.identity import WorkerInfo
from hetnet.system.output import STANDARD_ERROR, STANDARD_OUTPUT
from hetnet.system.user_code import LEAST_START_TIMEOUT
from hetnet.system.watchdog import GRACE, TICK, stop_wanted
from hetnet_envs.support.pulse import PULSES

DYING_TIME = 10.0  # seconds that the kernel may need to end a large process


class Subprocess:
    """Runs `target(pipe, shared_memory)` in `folder`. It and all that it starts end with the master."""

    def __init__(
        self, target: Callable[[Connection, int], None], timeout: float, folder: Path, shared_memory: int | None = None
    ) -> None:
        self._server, self._mark = fork_server(), new_mark()
        self._known: dict[str, int] = {}
        (self._pipe, pipe), (self._status, status) = private_pipe(), private_pipe()
        self._lifeline, far_lifeline = lifeline()
        # A subprocess that freezes halfway through a message must not hang the master.
        with socket.socket(fileno=os.dup(self.fileno())) as near:
            near.setblocking(True)
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                near.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", int(timeout), int(timeout % 1 * 1e6)))
        with memory_file() as launch, pipe, far_lifeline, status:
            environment = {**os.environ, sweeper.MARK: self._mark}
            pickle.dump(Launch(target, environment, str(folder), sys.path, sys.argv), launch)
            launch.seek(0)
            ends = launch.fileno(), pipe.fileno(), far_lifeline.fileno(), status.fileno()
            memory = launch.fileno() if shared_memory is None else shared_memory
            self._server.request(Request(*ends, memory, STANDARD_OUTPUT, STANDARD_ERROR))

    @property
    def pid(self) -> int | None:
        """None until it has started."""
        return self._read_status("pid")

    def fileno(self) -> int:
        return self._pipe.fileno()

    def alive(self) -> bool:
        """Asks the system, since the fork server that would report a death may itself have been killed."""
        try:
            return self.pid is None or psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def send(self, message: object) -> None:
        """A subprocess that cannot be reached is killed, so that `receive` reports a failure."""
        try:
            self._pipe.send_bytes(pickle.dumps(message))
        except OSError:
            self._kill()

    def receive(self) -> Any:
        try:
            return pickle.loads(self._pipe.recv_bytes())
        except (EOFError, OSError):
            return self.death()

    def death(self) -> Failure:
        code = self._read_status("exit", patience=DYING_TIME if self.pid is None or not self.alive() else 1)
        if code is None and self.pid is None:
            return Failure("could not be started, since the fork server has ended")
        if code is None:
            return Failure("stopped in the middle of a message" if self.alive() else "has ended")
        if code >= 0:
            return Failure(f"exited with status {code}")
        if code == -signal.SIGKILL:
            return Failure("was killed by SIGKILL (the kernel sends that when memory runs out)")
        names = {known.value: known.name for known in signal.Signals}
        return Failure(f"was killed by {names.get(-code, f'signal {-code}')}")

    def stop(self, patience: float = 0.0) -> None:
        """Give it `patience` seconds to leave, then kill it and its children. It can write nothing after this."""
        with suppress(OSError):
            self._pipe.poll(patience)
        if self.pid is None:  # the server has not answered, so the next start gets a new one
            self._server.kill()
        self._kill()
        deadline = time.monotonic() + DYING_TIME
        while self.pid is not None and self.alive() and time.monotonic() < deadline:
            time.sleep(0.002)
        for end in (self._pipe, self._lifeline, self._status):
            end.close()
        sweeper.end_families(sweeper.marked(self._mark))

    def _kill(self) -> None:
        if self.pid is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    def _read_status(self, fact: str, patience: float = 0.0) -> int | None:
        with suppress(EOFError, OSError):
            while fact not in self._known and self._status.poll(patience):
                name, number = self._status.recv()
                self._known[name] = number
        return self._known.get(fact)


class MultiProcessWorker(Subprocess):
    """A subprocess that builds a trainer and obeys commands from a pipe. The trainers start and replace these."""

    def __init__(
        self, spec: bytes, info: WorkerInfo, buffers: Buffers, slot: int, timeout: float, folder: Path | None = None
    ) -> None:
        target = partial(serve, spec=spec, info=info, layout=buffers.layout, slot=slot)
        super().__init__(target, timeout, folder or Path.cwd(), buffers.fileno())
        with suppress(OSError), socket.socket(fileno=os.dup(self.fileno())) as near:  # a death shows in `receive`
            near.setblocking(True)
            socket.send_fds(near, [b"."], [buffers.slot_files[slot].fileno()])


class Call:
    """A pickled function, which starts to run in a subprocess at once."""

    def __init__(self, what: str, function: bytes, timeout: float, folder: Path) -> None:
        self._what, self._timeout = what, max(timeout, LEAST_START_TIMEOUT) if timeout else math.inf
        self._process = Subprocess(partial(_call, function=function), timeout, folder)
        self.abandoned = False  # any thread may set it, to end the wait for the result

    def result(self) -> Any:
        """Wait for what it returns, for as long as its heartbeats come. Any one thread may call this."""
        process, silent = self._process, 0.0
        try:
            while not self.abandoned:
                message, silent = None, silent + TICK  # ticks are counted, so that a suspended job has not stalled
                if wait([process.fileno()], TICK):
                    message, silent = process.receive(), 0.0
                elif not process.alive():
                    message = process.death()
                elif stop_wanted.is_set() and silent > GRACE and self._timeout < math.inf:
                    message = Failure("stalled while the run was stopping")
                elif silent > self._timeout + 4 * TICK:  # after its own watchdog, which can say where
                    message = Failure(f"stalled for {self._timeout:g} s (worker_timeout)")
                if isinstance(message, Failure):
                    raise TrainingError(f"{self._what} {message.cause}")
                if message is not None:
                    return message[0]
            raise TrainingError(f"{self._what} was called off, since the run is ending")
        finally:
            process.stop()


def _call(pipe: Connection, _: int, *, function: bytes) -> None:
    torch.set_num_threads(1)
    caller, done = threading.get_ident(), threading.Event()

    def relay_pulses() -> None:
        seen = 0
        while not done.wait(TICK):
            if seen != PULSES[caller]:
                seen = PULSES[caller]
                pipe.send_bytes(pickle.dumps(None))

    with ThreadPoolExecutor(1) as relay:
        relay.submit(relay_pulses)
        try:
            outcome: Any = [pickle.loads(function)()]
        except BaseException:
            outcome = Failure(f"failed:\n{traceback.format_exc().rstrip()}")
        done.set()
    pipe.send_bytes(pickle.dumps(outcome))
