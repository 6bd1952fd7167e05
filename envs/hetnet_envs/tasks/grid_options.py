"""The options that predator-prey, predator-capture and fire commander share."""

from typing import Self

from pydantic import Field, model_validator

from hetnet_envs.tasks.limits import MAX_AGENTS, MAX_DIM, MAX_STEPS, view_table_bytes
from hetnet_envs.tasks.options import TaskOptions


class GridOptions(TaskOptions):
    headline = "episode_steps"

    dim: int = Field(5, ge=2, le=MAX_DIM, description="side of the grid")
    vision: int = Field(2, ge=0, le=MAX_DIM, description="radius of the square that an agent sees")
    max_steps: int = Field(80, ge=1, le=MAX_STEPS, description="steps after which an episode is truncated")

    def table_bytes(self) -> int:
        return view_table_bytes(self.dim, self.vision)

    def _require_room(self, agents: int, targets: int) -> Self:
        if agents + targets > self.dim**2:
            raise ValueError(
                f"dim is {self.dim}, which gives {self.dim**2} cells, but {agents} agents and {targets} target(s) "
                "each need a cell to start on; raise dim or use fewer agents"
            )
        return self


class GridTeamOptions(GridOptions):
    nfriendly_P: int = Field(2, ge=0, le=MAX_AGENTS, description="number of perception agents")
    nfriendly_A: int = Field(1, ge=0, le=MAX_AGENTS, description="number of action agents")
    A_vision: int = Field(-1, ge=-1, le=MAX_DIM, description="vision of the action agents; -1 is blind")

    def table_bytes(self) -> int:
        return super().table_bytes() + view_table_bytes(self.dim, self.A_vision)

    @property
    def targets(self) -> int:
        return 1

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.nfriendly_P + self.nfriendly_A == 0:
            raise ValueError("nfriendly_P and nfriendly_A are both 0, but a team needs at least 1 agent")
        return self._require_room(self.nfriendly_P + self.nfriendly_A, self.targets)

    @property
    def team_size(self) -> int:
        return self.nfriendly_P + self.nfriendly_A
