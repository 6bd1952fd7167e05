"""A timeout for calls that may never return, in the master process, which no supervisor can restart.

A call that stalls is interrupted by a signal. If that does not bring it back, the run is saved and the process ends.
"""

import faulthandler
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from hetnet.system.output import STANDARD_ERROR
from hetnet_envs.support.pulse import PULSES, pulse

INTERRUPT = signal.SIGURG  # ignored by default, and all but unused
TICK = 0.25
GRACE = 10.0  # seconds that a call still gets once a stop is wanted, or once it has been interrupted
SAVING_TIME = 60.0

last_words: list[Callable[[], None]] = []  # called before the process is ended
stop_wanted = threading.Event()


class Stalled(BaseException):
    """Not an `Exception`, which the stalled code might swallow."""


@dataclass
class _Watch:
    what: str
    timeout: float
    yields_to_stop: bool  # a request to stop shortens the timeout to GRACE
    patience: float  # seconds left
    pulses: int  # the thread's count at the last tick
    interrupted: bool = False  # at any time
    unanswered: bool = False  # no pulse has followed the interrupt


_watches: dict[int, _Watch] = {}  # each thread's innermost
_lock = threading.Lock()
_monitoring = _interruptible = False


def _reset_after_fork() -> None:
    global _lock, _monitoring, _interruptible
    _watches.clear()
    stop_wanted.clear()
    _lock, _monitoring, _interruptible = threading.Lock(), False, False


os.register_at_fork(after_in_child=_reset_after_fork)


def hurried() -> bool:
    """Whether a signal has asked the calling thread's run to stop."""
    return stop_wanted.is_set() and threading.current_thread() is threading.main_thread()


def longest_wait() -> float:
    return GRACE if hurried() else math.inf


@contextmanager
def interruptible(timeout: float) -> Iterator[None]:
    """Inside, a signal can interrupt the main thread. Python lets no other handle signals."""
    global _interruptible
    if _interruptible or not timeout or threading.current_thread() is not threading.main_thread():
        yield
        return
    before, _interruptible = signal.signal(INTERRUPT, _interrupt) or signal.SIG_DFL, True
    try:
        yield
    finally:
        _interruptible = False
        signal.signal(INTERRUPT, before)


@contextmanager
def watching(what: str, timeout: float, yields_to_stop: bool = True) -> Iterator[None]:
    """Raises `Stalled` inside after `timeout` seconds with no `pulse()`. A timeout of 0 turns that off."""
    global _monitoring
    thread = threading.get_ident()
    outer, limit = _watches.get(thread), timeout or math.inf
    with interruptible(timeout):
        with _lock:
            _watches[thread] = _Watch(what, limit, yields_to_stop and bool(timeout), limit, PULSES[thread])
            if not _monitoring:
                _monitoring = True
                threading.Thread(target=_monitor, name="hetnet-watchdog", daemon=True).start()
        try:
            yield
        finally:
            pulse()
            _watches.pop(thread, None)
            if outer:
                _watches[thread] = outer


def _interrupt(*_: object) -> None:
    watch = _watches.get(threading.get_ident())
    if watch and watch.unanswered:
        raise Stalled(_describe_stall(watch))


def _describe_stall(watch: _Watch) -> str:
    if watch.yields_to_stop and stop_wanted.is_set():
        return f"{watch.what} stalled while the run was stopping"
    return f"{watch.what} stalled for {watch.timeout:g} s (worker_timeout)"


def _monitor() -> None:
    global _monitoring
    while True:
        time.sleep(TICK)  # ticks are counted, not the clock, so that a suspended job does not wake up as stalled
        with _lock:
            if not (watches := dict(_watches)):
                _monitoring = False
                return
        for thread, watch in watches.items():
            _tick(thread, watch)


def _tick(thread: int, watch: _Watch) -> None:
    in_main = thread == threading.main_thread().ident
    if watch.pulses != PULSES[thread]:
        watch.pulses, watch.patience, watch.unanswered = PULSES[thread], watch.timeout, False
    if watch.interrupted or (in_main and watch.yields_to_stop and stop_wanted.is_set()):
        watch.patience = min(watch.patience, GRACE)
    watch.patience -= TICK
    if watch.patience > 0:
        return
    if watch.unanswered or not in_main:
        _give_up(watch)
    watch.interrupted, watch.unanswered, watch.patience = True, True, GRACE
    signal.pthread_kill(thread, INTERRUPT)


def _give_up(watch: _Watch) -> None:
    with suppress(OSError):
        os.write(STANDARD_ERROR, f"error: {_describe_stall(watch)} and cannot be interrupted, here:\n".encode())
        faulthandler.dump_traceback(STANDARD_ERROR)
    for save in last_words:
        saving = threading.Thread(target=save, daemon=True)  # it may need a lock that the stalled call holds
        saving.start()
        saving.join(SAVING_TIME)
    os._exit(1)
