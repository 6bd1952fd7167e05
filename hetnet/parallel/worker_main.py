"""The life of a worker subprocess."""

import gc
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

import cloudpickle
import torch
from torch import Tensor

from hetnet.parallel.memory_peaks import take_memory_use
from hetnet.parallel.worker import Reply, Worker
from hetnet.system.identity import WorkerInfo

_MASTERS_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class Failure(NamedTuple):
    cause: str  # completes "worker 3 ..."


def serve(
    pipe: Connection,
    lifeline: Connection,
    spec: bytes,
    info: WorkerInfo,
    buffers: dict[str, Tensor],
    slot: int,
    environment: dict[str, str],
) -> None:
    gc.freeze()  # a collection would touch, and so copy, every object shared with the fork server
    os.setsid()  # so that whatever an environment starts can be ended with the worker
    _leave_signals_to_master()
    _die_with_master(lifeline)
    os.environ.clear()
    os.environ.update(environment)  # the fork server's may be from an earlier run
    torch.set_num_threads(1)
    try:
        worker = Worker(pickle.loads(spec), info)
        worker.attach(buffers, slot)
        pipe.send_bytes(pickle.dumps(Reply(None, take_memory_use())))
        while command := pickle.loads(pipe.recv_bytes()):
            pipe.send_bytes(cloudpickle.dumps(worker.execute(command)))
        worker.learner.close()
    except BaseException:  # an environment's sys.exit() too
        with suppress(OSError):
            pipe.send_bytes(pickle.dumps(Failure(f"failed:\n{traceback.format_exc().rstrip()}")))
    finally:
        # The master kills what is left as soon as the pipe closes.
        sys.stdout.flush()
        sys.stderr.flush()


def _leave_signals_to_master() -> None:
    """Slurm signals every process of a job, and the master needs its workers in order to save."""

    def restore() -> None:
        for number in _MASTERS_SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    for number in _MASTERS_SIGNALS:
        signal.signal(number, lambda *_: None)
    os.register_at_fork(after_in_child=restore)


def _die_with_master(lifeline: Connection) -> None:
    """The master holds the other end and never writes, so the lifeline stirs only when the master is gone."""
    if sys.platform == "linux":
        import fcntl

        # The kernel sends the signal, so it ends a worker that is frozen or stuck in native code too.
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)

    def watch() -> None:  # for other systems, and for a master that died before the lines above
        lifeline.poll(None)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
