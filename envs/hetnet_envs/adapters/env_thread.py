"""A thread that runs the calls of one environment. Unlike an executor's, it cannot keep the process from exiting."""

import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")
Reply = SimpleQueue[tuple[Any, BaseException | None]]  # far lighter than a Future, and there is one for every step


class EnvThread:
    def __init__(self) -> None:
        self.interrupted = False  # whether a wait for a result has been interrupted
        self._num_started = self._num_finished = 0
        self._calls = SimpleQueue[tuple[Callable[[], Any], Reply] | None]()
        self._thread = threading.Thread(target=self._serve, name="hetnet-env", daemon=True)
        self._thread.start()

    @property
    def busy(self) -> bool:
        return self._num_finished < self._num_started

    def start(self, function: Callable[[], Result]) -> Callable[[], Result]:
        """Queue the call. Returns a function that waits for its result, or raises what it raised."""
        reply: Reply = SimpleQueue()
        self._num_started += 1
        self._calls.put((function, reply))
        return partial(self._wait, reply)

    def end(self) -> None:
        self._calls.put(None)

    def _wait(self, reply: Reply) -> Any:
        try:
            result, error = reply.get()
        except BaseException as interrupt:
            self.interrupted = True
            stack = traceback.format_stack(sys._current_frames()[self._thread.ident or 0], 4)
            interrupt.add_note(f"waiting for an environment's thread, here:\n{''.join(stack)}")
            raise
        if error is not None:
            raise error
        return result

    def _serve(self) -> None:
        for function, reply in iter(self._calls.get, None):
            try:
                outcome: tuple[Any, BaseException | None] = function(), None
            except BaseException as error:  # sys.exit too
                outcome = None, error
            self._num_finished += 1
            reply.put(outcome)
