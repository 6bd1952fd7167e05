"""Standard output and error, which may be lost at any time: to `head`, a closed terminal or a full disk."""

import ctypes
import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

STANDARD_OUTPUT, STANDARD_ERROR = 1, 2


def discard(stream: TextIO) -> None:
    """Point the stream at /dev/null. What it has buffered would otherwise fail again at exit, and change the status."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


def flush_or_discard(stream: TextIO) -> None:
    try:
        stream.flush()
    except OSError:
        discard(stream)


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _attempt(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            if error.errno in (errno.EPIPE, errno.EIO):  # unlike a full disk, these never come back
                discard(self._stream)


@contextmanager
def forgiving_output() -> Iterator[None]:
    """Inside, a print that cannot be written is dropped, whoever makes it."""
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if stream and not isinstance(stream, _Forgiving):
                stack.callback(flush_or_discard, stream)
                stack.enter_context(redirect(_Forgiving(stream)))
        yield


def fill_closed_streams() -> None:
    """After `>&-`, the next file to be opened would take the stream's number, and get what is printed."""
    while (number := os.open(os.devnull, os.O_RDWR)) <= STANDARD_ERROR:
        os.set_inheritable(number, True)
    os.close(number)


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """Send to standard error whatever is printed inside, by Python, native code or a child process."""
    stream, kept = sys.stdout, os.dup(STANDARD_OUTPUT)
    os.dup2(STANDARD_ERROR, STANDARD_OUTPUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        if stream:
            flush_or_discard(stream)
        ctypes.CDLL(None).fflush(None)
        os.dup2(kept, STANDARD_OUTPUT)
        os.close(kept)
