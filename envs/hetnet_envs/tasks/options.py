"""The base of the built-in tasks' options. Nothing here loads torch."""

from typing import ClassVar

from hetnet_envs.support.declared import Declared


class TaskOptions(Declared):
    headline: ClassVar[str | None] = None  # the figure by which the field reports the task

    def table_bytes(self) -> int:
        """What the task needs for its look-up tables, however many copies it has."""
        return 0

    def copy_bytes(self) -> int:
        """What each copy needs, where that can be much more than its agents' observations."""
        return 0

    @property
    def team_size(self) -> int:
        raise NotImplementedError
