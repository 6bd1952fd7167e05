"""Telling a built-in task, whose steps need no checks, from other environments."""

from typing import Any

from hetnet.compiler import is_recordable
from hetnet_envs.interface import TeamEnv
from hetnet_envs.tasks.task import Task
from hetnet_envs.wrappers.wrapper import layers


def inner_task(env: TeamEnv) -> Task[Any] | None:
    """The built-in task under any wrappers, or None for another environment."""
    innermost = layers(env)[-1]
    return innermost if isinstance(innermost, Task) and is_recordable(innermost) else None
