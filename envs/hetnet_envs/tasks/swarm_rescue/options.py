"""The options of `swarm_rescue`."""

from pydantic import Field

from hetnet_envs.tasks.limits import MAX_AGENTS, MAX_DIM, MAX_STEPS
from hetnet_envs.tasks.options import TaskOptions


class SwarmOptions(TaskOptions):
    headline = "rescues"

    dim: int = Field(16, ge=2, le=1024, description="side of the grid")
    nscouts: int = Field(4, ge=1, le=MAX_AGENTS, description="number of scouts")
    nmedics: int = Field(4, ge=1, le=MAX_AGENTS, description="number of medics")
    ntargets: int = Field(4, ge=1, le=MAX_AGENTS, description="number of targets")
    vision: int = Field(3, ge=0, le=MAX_DIM, description="radius of the square that a scout sees")
    max_steps: int = Field(100, ge=1, le=MAX_STEPS, description="length of an episode")

    def env_bytes(self) -> int:
        return 32 * (self.dim + 2 * self.vision) ** 2 + 48 * self.nscouts * (2 * self.vision + 1) ** 2

    @property
    def team_size(self) -> int:
        return self.nscouts + self.nmedics
