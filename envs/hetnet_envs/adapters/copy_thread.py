"""A thread for one copy of a simulator that waits. Unlike an executor's, it lets the process end if it is stuck."""

import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")


class CopyThread:
    def __init__(self) -> None:
        self.interrupted = False  # a wait for it was
        self._latest: Future[Any] | None = None
        self._calls = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]()
        self._thread = threading.Thread(target=self._serve, name="hetnet-copy", daemon=True)
        self._thread.start()

    def start(self, function: Callable[[], Result]) -> Callable[[], Result]:
        """Returns what waits for the result, or raises what the function raised."""
        self._latest = future = Future[Result]()
        self._calls.put((function, future))
        return partial(self._wait, future)

    @property
    def busy(self) -> bool:
        return self._latest is not None and not self._latest.done()

    def end(self) -> None:
        self._calls.put(None)

    def _wait(self, future: Future[Result]) -> Result:
        try:
            return future.result()
        except BaseException as error:
            if not future.done() and (frame := sys._current_frames().get(self._thread.ident or 0)):
                self.interrupted = True
                error.add_note(f"waiting for a copy's thread, here:\n{''.join(traceback.format_stack(frame, 4))}")
            raise

    def _serve(self) -> None:
        for function, future in iter(self._calls.get, None):
            try:
                future.set_result(function())
            except BaseException as error:  # sys.exit too
                future.set_exception(error)
