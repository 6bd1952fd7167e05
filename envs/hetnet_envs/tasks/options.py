"""The base of the built-in tasks' options. Nothing here loads torch."""

from collections.abc import Mapping
from typing import Any, ClassVar

from hetnet_envs.support.declared import Declared


class TaskOptions(Declared):
    headline: ClassVar[str | None] = None  # the metric by which the field reports the task

    @classmethod
    def overruled(cls, earlier: Mapping[str, Any], later: Mapping[str, Any]) -> set[str]:
        """Which curriculum entries, set along with the `earlier` options, are dropped because of the `later` ones."""
        return set()

    def at_epoch(self, epoch: int) -> dict[str, Any]:
        """The reset options that the task's own curriculum sets at this epoch of training."""
        return {}

    def as_played(self, reset_options: Mapping[str, Any]) -> dict[str, Any]:
        """The options that shape an episode, given these reset options. Those of a curriculum are left out."""
        return self.model_dump() | dict(reset_options)

    def table_bytes(self) -> int:
        """The memory for the task's look-up tables, which all environments share."""
        return 0

    def env_bytes(self) -> int:
        """The memory for each environment, where that can be much more than its agents' observations."""
        return 0

    @property
    def team_size(self) -> int:
        raise NotImplementedError
