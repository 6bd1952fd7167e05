"""The main loop of a worker subprocess."""

import os
import pickle
import socket
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

import cloudpickle
import torch

from hetnet.distributed.memory_peaks import take_memory_use
from hetnet.distributed.shared_memory import Layout, map_buffers
from hetnet.distributed.worker import Reply, Worker
from hetnet.system.identity import WorkerInfo


class Failure(NamedTuple):
    cause: str  # completes "worker 3 ..."
    leaving: bool = False  # it has reported this itself, and is closing its environments


def serve(pipe: Connection, shared_memory: int, *, spec: bytes, info: WorkerInfo, layout: Layout, slot: int) -> None:
    torch.set_num_threads(1)
    worker = None
    try:
        with socket.socket(fileno=os.dup(pipe.fileno())) as far:
            far.setblocking(True)
            _, [slot_file], *_ = socket.recv_fds(far, 1, 1)
        os.set_inheritable(slot_file, False)
        worker = Worker(pickle.loads(spec), info)
        worker.attach(map_buffers(layout, shared_memory), slot, slot_file)
        pipe.send_bytes(pickle.dumps(Reply(None, take_memory_use())))
        while command := pickle.loads(pipe.recv_bytes()):
            pipe.send_bytes(cloudpickle.dumps(worker.execute(command)))
    except BaseException:  # an environment's sys.exit() too
        with suppress(OSError):
            pipe.send_bytes(pickle.dumps(Failure(f"failed:\n{traceback.format_exc().rstrip()}", leaving=True)))
    if worker:
        worker.learner.close()
