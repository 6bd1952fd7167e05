"""The batched team interface, the built-in tasks, and adapters for outside environments."""

from typing import TYPE_CHECKING

from hetnet_envs.support.errors import BadInputError, EnvironmentFault
from hetnet_envs.support.importing import lazy_exports

if TYPE_CHECKING:
    from hetnet_envs.interface import Observation, TeamEnv, Transition
    from hetnet_envs.registry import make, parallel_env
    from hetnet_envs.sets import BoundedSequence
    from hetnet_envs.team import AgentClass, Team

__all__ = [
    "AgentClass",
    "BadInputError",
    "BoundedSequence",
    "EnvironmentFault",
    "Observation",
    "Team",
    "TeamEnv",
    "Transition",
    "make",
    "parallel_env",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(
        __name__,
        {
            "interface": ["Observation", "TeamEnv", "Transition"],
            "registry": ["make", "parallel_env"],
            "sets": ["BoundedSequence"],
            "team": ["AgentClass", "Team"],
        },
    )
