"""The options of `fire_commander`."""

from pydantic import Field

from hetnet_envs.tasks.grid_options import GridTeamOptions
from hetnet_envs.tasks.limits import MAX_AGENTS, MAX_STEPS


class FireCommanderOptions(GridTeamOptions):
    nfriendly_A: int = Field(1, ge=1, le=MAX_AGENTS, description="number of action agents")
    max_steps: int = Field(300, ge=1, le=MAX_STEPS, description="steps after which an episode is truncated")
    nfires: int = Field(1, ge=1, le=MAX_AGENTS, description="fires at the start")
    max_wind_speed: float | None = Field(None, ge=0, le=100, description="highest mean wind speed; dim / 5 if unset")
    fire_spread_off: bool = Field(False, description="keep the fire from spreading")
    reward_type: int = Field(3, ge=0, le=4, description="which of the five rewards to give")

    @property
    def targets(self) -> int:
        return self.nfires
