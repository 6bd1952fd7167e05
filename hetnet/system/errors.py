"""The ways a run can end early. Each has its own exit status."""

from hetnet_envs.support.errors import BadInputError

__all__ = ["BadInputError", "RunStopped", "TrainingError"]


class TrainingError(RuntimeError):
    """Training cannot go on. The message holds the cause, with the worker's traceback if there is one."""


class RunStopped(SystemExit):
    """A signal stopped the run, which has been saved. Uncaught, it exits with 128 + the signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
