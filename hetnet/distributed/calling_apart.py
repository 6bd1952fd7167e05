"""One call in a subprocess of its own."""

import pickle
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch

from hetnet.distributed.process import Subprocess
from hetnet.distributed.worker_main import Failure
from hetnet.system.errors import TrainingError
from hetnet.system.user_code import user_code
from hetnet.system.watchdog import TICK
from hetnet_envs.support.pulse import PULSES, pulse


def call_apart(what: str, function: bytes, timeout: float, folder: Path) -> Any:
    """Call a pickled function and return its result. Its heartbeats are passed on to the caller's watchdog."""
    process = Subprocess(partial(_call, function=function), timeout, folder)
    try:
        with user_code(what, timeout, starting=True):
            while True:
                message = None
                if wait([process.fileno()], TICK):
                    message = process.receive()
                    pulse()
                elif not process.alive():
                    message = process.death()
                if isinstance(message, Failure):
                    raise TrainingError(f"{what} {message.cause}")
                if message is not None:
                    return message[0]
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
