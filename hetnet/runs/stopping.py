"""Requests to stop: signals, and the time limit."""

import math
import os
import signal
import threading
import time
from contextlib import suppress
from typing import Any, ClassVar, Self

from hetnet.system import watchdog
from hetnet.system.children import STOP_SIGNALS


class StopRequest:
    """Inside the `with` block a first signal only asks to stop. A second Ctrl-C raises `KeyboardInterrupt`."""

    _listening: ClassVar[list["StopRequest"]] = []

    def __init__(self, deadline: float = math.inf) -> None:
        """`deadline` is on the monotonic clock."""
        self.signal = 0
        self._deadline = deadline

    def wanted(self) -> bool:
        return bool(self.signal) or self.out_of_time()

    def out_of_time(self) -> bool:
        return not self.signal and time.monotonic() >= self._deadline

    def _handle(self, number: int, _: object) -> None:
        if self.signal and number == signal.SIGINT:
            raise KeyboardInterrupt
        # Before the message, since the Ctrl-C that answers it may come while this handler still runs.
        self.signal = self.signal or number
        watchdog.stop_wanted.set()
        if number == signal.SIGINT:
            with suppress(OSError):  # Ctrl-C also ends a `tee` that was reading it
                os.write(2, b"\nStopping after this update. Ctrl-C again exits at once.\n")

    def _listen(self, wakeups: int) -> None:
        """Python runs no handler while the main thread is stuck in native code, but the watchdog must still know."""
        while (number := os.read(wakeups, 1)[0]) != 0:
            if number in self._previous:
                watchdog.stop_wanted.set()
        os.close(wakeups)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # Python lets no other thread handle signals
            under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
            numbers = [number for number in STOP_SIGNALS if number != signal.SIGHUP or not under_nohup]
            self._previous: dict[int, Any] = {number: signal.signal(number, self._handle) for number in numbers}
            wakeups, self._wake = os.pipe()
            os.set_blocking(self._wake, False)
            self._previous_wake = signal.set_wakeup_fd(self._wake)
            self._listener = threading.Thread(target=self._listen, args=(wakeups,), daemon=True)
            self._listener.start()
            self._listening.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        if self in self._listening:
            self._restore()
            os.write(self._wake, b"\0")
            self._listener.join()
            os.close(self._wake)
            watchdog.stop_wanted.clear()

    def _restore(self) -> None:
        self._listening.remove(self)
        signal.set_wakeup_fd(self._previous_wake)
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

    @classmethod
    def _after_fork(cls) -> None:
        """A simulator that is a fork of the master must still die when it is told to."""
        for request in cls._listening[::-1]:
            request._restore()


os.register_at_fork(after_in_child=StopRequest._after_fork)
