"""The options of `lbf`. The defaults are those of `Foraging-8x8-2p-2f`."""

from typing import Self

from pydantic import Field, model_validator

from hetnet_envs.tasks.limits import MAX_CROWD, MAX_DIM, MAX_STEPS
from hetnet_envs.tasks.options import TaskOptions


class ForagingOptions(TaskOptions):
    headline = "team_return"

    dim: int = Field(8, ge=4, le=MAX_DIM, description="side of the grid")
    nagents: int = Field(2, ge=1, le=MAX_CROWD, description="number of agents")
    nfoods: int = Field(2, ge=1, le=16, description="number of foods, where there is room for them")
    vision: int = Field(-1, ge=-1, le=MAX_DIM, description="radius of the square that an agent sees; -1 is all")
    coop: bool = Field(False, description="each food needs all agents, or three in a larger team, to load it")
    max_steps: int = Field(50, ge=1, le=MAX_STEPS, description="steps after which an episode is truncated")

    def table_bytes(self) -> int:
        return 10 * self.dim**4

    def env_bytes(self) -> int:
        return 32 * self.dim**2

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.nagents >= (inner := (self.dim - 2) ** 2):
            raise ValueError(
                f"dim is {self.dim}, which leaves {inner} cells for food, but {self.nagents} agents may start on them "
                "all; raise dim or use fewer agents"
            )
        return self

    @property
    def team_size(self) -> int:
        return self.nagents
