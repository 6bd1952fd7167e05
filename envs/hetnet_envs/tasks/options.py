"""The base of the built-in tasks' options. Nothing here loads torch."""

from hetnet_envs.support.declared import Declared


class TaskOptions(Declared):
    def table_bytes(self) -> int:
        """What the task needs for its look-up tables, however many copies it has."""
        return 0

    def copy_bytes(self) -> int:
        """What each copy needs, where that can be much more than its agents' observations."""
        return 0

    @property
    def team_size(self) -> int:
        raise NotImplementedError
