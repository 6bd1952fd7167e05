"""Work that training need not wait for, such as writing files. A thread does it, in the order given."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Semaphore

MOST_WAITING = 16  # then training waits, or a slow disk would let checkpoints fill the memory


class Backlog:
    """After an error it does nothing more, so that no checkpoint is written whose metrics are missing."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "hetnet-backlog")
        self._room = Semaphore(MOST_WAITING)
        self._error: Exception | None = None

    def add(self, work: Callable[[], object]) -> None:
        """Raises the error of any earlier work."""
        self._raise_error()
        self._room.acquire()
        self._thread.submit(self._do, work)

    def finish(self) -> None:
        """Wait until all is done. Raises the error of any of it."""
        self._thread.submit(lambda: None).result()
        self._raise_error()

    def close(self) -> None:
        """Wait until all is done, and raise nothing. No work may be added after this."""
        self._thread.shutdown()

    def _do(self, work: Callable[[], object]) -> None:
        try:
            if self._error is None:
                work()
        except Exception as error:
            self._error = error
        finally:
            self._room.release()

    def _raise_error(self) -> None:
        if self._error is not None:
            raise self._error
