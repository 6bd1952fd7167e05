"""Requests to stop: signals, and the time limit."""

import math
import os
import signal
import threading
import time
from typing import Any, Self

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class StopRequest:
    """Inside the `with` block a first signal only asks to stop. A second Ctrl-C raises `KeyboardInterrupt`."""

    def __init__(self, deadline: float = math.inf) -> None:
        """`deadline` is on the monotonic clock."""
        self.signal = 0
        self._deadline = deadline
        self._previous: dict[int, Any] = {}

    def wanted(self) -> bool:
        return bool(self.signal) or time.monotonic() >= self._deadline

    def _handle(self, number: int, _: object) -> None:
        if self.signal and number == signal.SIGINT:
            raise KeyboardInterrupt
        if number == signal.SIGINT:
            os.write(2, b"\nStopping after this update. Ctrl-C again exits at once.\n")
        self.signal = self.signal or number

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # Python lets no other thread handle signals
            self._previous = {number: signal.signal(number, self._handle) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
