"""Calling a user's code in the master process, where a hang, an exit or a stray child would otherwise cost the run."""

import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hetnet.system.children import adopting
from hetnet.system.errors import RunStopped, TrainingError, warn
from hetnet.system.watchdog import Stalled, interruptible, watching

LEAST_START_TIMEOUT = 30.0  # a start imports libraries and launches simulators, so it may outlast any batch


@contextmanager
def user_code(what: str, timeout: float, starting: bool = False, yields_to_stop: bool = True) -> Iterator[None]:
    """A stall or a `sys.exit` inside becomes a `TrainingError`, and processes started inside end with this one."""
    timeout = max(timeout, LEAST_START_TIMEOUT) if starting and timeout else timeout
    try:
        with adopting(thorough=starting), watching(what, timeout, yields_to_stop):
            yield
    except RunStopped:
        raise
    except (Stalled, SystemExit) as error:
        reason = str(error) if isinstance(error, Stalled) else f"{what} called sys.exit({error.code!r})"
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name != "_interrupt"]
        place = "".join([*traceback.format_list(frames[-4:]), *getattr(error, "__notes__", ())])
        raise TrainingError(f"{reason}, here:\n{place.rstrip()}") from None


@contextmanager
def ready_for_user_code(timeout: float) -> Iterator[None]:
    """Does the slow setup of `user_code` once, around many short calls of it."""
    with adopting(thorough=False), interruptible(timeout):
        yield


def close_quietly(close: Callable[[], None], timeout: float) -> None:
    """Close an environment. The work is done by now, so a failure is only a warning."""
    try:
        with user_code("closing the environment", timeout):
            close()
    except Exception as error:
        warn(describe_failure("closing the environment", error))


def describe_failure(what: str, error: Exception) -> str:
    if isinstance(error, TrainingError):
        return str(error)
    return f"{what} failed:\n{''.join(traceback.format_exception(error)).rstrip()}"


@contextmanager
def keeping_folder() -> Iterator[Path]:
    """Yields the current folder, and restores it afterwards, since an environment may change it."""
    folder = Path.cwd()
    try:
        yield folder
    finally:
        with suppress(FileNotFoundError):
            os.chdir(folder)
