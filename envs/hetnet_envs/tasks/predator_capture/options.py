"""The options of `predator_prey`. Those of `predator_capture` are `GridTeamOptions`."""

from typing import Self

from pydantic import Field, model_validator

from hetnet_envs.tasks.grid_options import GridOptions
from hetnet_envs.tasks.limits import MAX_AGENTS


class PredatorPreyOptions(GridOptions):
    nagents: int = Field(3, ge=1, le=MAX_AGENTS, description="number of agents")

    @model_validator(mode="after")
    def _check(self) -> Self:
        return self._require_room(self.nagents, 1)

    @property
    def team_size(self) -> int:
        return self.nagents
