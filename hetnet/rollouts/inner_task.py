"""Telling a `Task`, whose restarts and time limit are known, from other environments."""

from typing import Any

from hetnet_envs.interface import TeamEnv
from hetnet_envs.tasks.task import Task
from hetnet_envs.wrappers.wrapper import layers


def inner_task(env: TeamEnv) -> Task[Any] | None:
    """The task under any wrappers, or None for another environment."""
    innermost = layers(env)[-1]
    return innermost if isinstance(innermost, Task) else None
