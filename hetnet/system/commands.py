"""What the commands share: one line and an exit status for each error, and commands that can be pasted."""

import os
import shlex
import shutil
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from hetnet.system.errors import BadInputError, TrainingError, disk_is_full, why_not_written
from hetnet.system.output import STANDARD_ERROR, STANDARD_OUTPUT, fill_closed_streams, flush_or_discard
from hetnet_envs.support.errors import EnvironmentFault


def run_command(main: Callable[[Sequence[str]], int], words: Sequence[str] | None = None) -> NoReturn:
    """Run `main` on the `words`, by default those of the command line, and exit."""
    fill_closed_streams()
    status, message = _outcome(main, sys.argv[1:] if words is None else words)
    if message:
        with suppress(OSError):
            print(f"error: {message}", file=sys.stderr)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        flush_or_discard(stream)
    if sys.stdout is sys.__stdout__:  # what a simulator prints as it unloads must not follow the result
        os.dup2(STANDARD_ERROR, STANDARD_OUTPUT)
    sys.exit(status)


def _outcome(main: Callable[[Sequence[str]], int], words: Sequence[str]) -> tuple[int, str]:
    try:
        status = main(words)
        print(end="", flush=True)
        return status, ""
    except BadInputError as error:
        return 2, " ".join(str(error).splitlines())
    except (TrainingError, EnvironmentFault) as error:
        return 1, str(error)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT, ""
    except BrokenPipeError as error:
        return 128 + signal.SIGPIPE, f"a pipe was closed at its other end: {error}"
    except OSError as error:
        if not disk_is_full(error):
            raise
        return 1, f"cannot write {error.filename or 'the output'}: {why_not_written(error)}"


def make_out_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInputError(f"out is {path}, but that folder cannot be made: {error.strerror}") from None


def path_word(path: Path) -> str:
    """The path as one word of a command, which no program takes for a flag, a home folder or `--resume auto`."""
    ambiguous = str(path).startswith(("-", "~")) or str(path) == "auto"
    return shlex.quote(str(path.absolute() if ambiguous else path))


def program_word(name: str) -> str:
    """`python` or `tensorboard` of this installation, by its short name if the shell would find that."""
    beside, found = Path(sys.executable).with_name(name), shutil.which(name)
    if not beside.exists():
        return shlex.quote(sys.executable) if name == "python" else name
    return name if found and Path(found) == beside else shlex.quote(str(beside))
