"""The base of the built-in tasks' options. Nothing here loads torch."""

from collections.abc import Mapping
from typing import Any, ClassVar

from hetnet_envs.support.declared import Declared


class TaskOptions(Declared):
    headline: ClassVar[str | None] = None  # the figure by which the field reports the task

    @classmethod
    def overruled(cls, earlier: Mapping[str, Any], later: Mapping[str, Any]) -> set[str]:
        """The names in a curriculum that came with the `earlier` options, which the `later` ones decide anew."""
        return set()

    def at_epoch(self, epoch: int) -> dict[str, Any]:
        """What a curriculum of the task's own sets in training."""
        return {}

    def as_played(self, reset_options: Mapping[str, Any]) -> dict[str, Any]:
        """All that shapes an episode with those reset options, and nothing that only steers training."""
        return self.model_dump() | dict(reset_options)

    def table_bytes(self) -> int:
        """What the task needs for its look-up tables, however many copies it has."""
        return 0

    def env_bytes(self) -> int:
        """What each copy needs, where that can be much more than its agents' observations."""
        return 0

    @property
    def team_size(self) -> int:
        raise NotImplementedError
