"""The options of the particle tasks."""

from pydantic import Field

from hetnet_envs.tasks.limits import MAX_STEPS
from hetnet_envs.tasks.options import TaskOptions

MAX_SPREAD = 512  # each agent observes every other


class ParticleOptions(TaskOptions):
    max_steps: int = Field(25, ge=1, le=MAX_STEPS, description="length of an episode")

    @property
    def team_size(self) -> int:
        return 2


class SpreadOptions(ParticleOptions):
    nagents: int = Field(3, ge=1, le=MAX_SPREAD, description="number of agents, and of landmarks")
    local_ratio: float = Field(0.5, ge=0, le=1, description="weight of an agent's own collisions in its reward")

    @property
    def team_size(self) -> int:
        return self.nagents
