"""A thread for one copy of a simulator that waits. Unlike an executor's, it lets the process end if it is stuck."""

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
        self.interrupted = False  # a wait for it was
        self._asked = self._answered = 0
        self._calls = SimpleQueue[tuple[Callable[[], Any], Reply] | None]()
        self._thread = threading.Thread(target=self._serve, name="hetnet-copy", daemon=True)
        self._thread.start()

    @property
    def busy(self) -> bool:
        return self._answered < self._asked

    def start(self, function: Callable[[], Result]) -> Callable[[], Result]:
        """Returns what waits for the result, or raises what the function raised."""
        reply: Reply = SimpleQueue()
        self._asked += 1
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
            interrupt.add_note(f"waiting for a copy's thread, here:\n{''.join(stack)}")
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
            self._answered += 1
            reply.put(outcome)
