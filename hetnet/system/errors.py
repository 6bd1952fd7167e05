"""The ways a run can end early. Each has its own exit status. What does not end it is a warning."""

import errno
import logging

from hetnet_envs.support.errors import BadInputError

__all__ = ["BadInputError", "RunStopped", "TrainingError", "UnsavedError", "disk_is_full", "warn", "why_not_written"]


class TrainingError(RuntimeError):
    """Training cannot go on. The message holds the cause, with the worker's traceback if there is one."""


class UnsavedError(TrainingError):
    """The run's folder could not be written, so its latest work is lost."""


class RunStopped(SystemExit):
    """A signal stopped the run, which has been saved. Uncaught, it exits with 128 + the signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)


def warn(message: str) -> None:
    logging.getLogger("hetnet").warning("warning: %s", message)


def disk_is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def why_not_written(error: OSError) -> str:
    return f"the disk is full ({error.strerror})" if disk_is_full(error) else str(error.strerror or error)
