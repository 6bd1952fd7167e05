"""Ends the process with a stack trace when the master's own share stalls, since nobody can replace the master."""

import faulthandler
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STANDARD_ERROR = 2


class Watchdog:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._watched: object | None = None
        self._closed = threading.Event()
        if timeout:
            threading.Thread(target=self._watch, name="hetnet-watchdog", daemon=True).start()

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._watched = object()
        try:
            yield
        finally:
            self._watched = None

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        # Ticks are counted, not the clock, so that a job that was suspended does not wake up as stalled.
        tick, waited, last = min(1.0, self._timeout / 4), 0.0, None
        while not self._closed.wait(tick):
            now = self._watched
            waited, last = (waited + tick if now is not None and now is last else 0.0), now
            if waited >= self._timeout:
                message = f"error: the master's own share has stalled for {self._timeout:g} s (worker_timeout), here:\n"
                os.write(STANDARD_ERROR, message.encode())
                faulthandler.dump_traceback(STANDARD_ERROR)
                os._exit(1)
