"""The options of `rware`. The defaults are those of `rware-tiny-4ag`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from hetnet_envs.tasks.limits import MAX_CROWD, MAX_STEPS
from hetnet_envs.tasks.options import TaskOptions

RACK_LENGTH, RACK_WIDTH = 8, 2
_RACKS = {"tiny": (1, 3), "small": (2, 3), "medium": (2, 5), "large": (3, 5)}
_REQUESTS_PER_AGENT = {"easy": 2, "normal": 1, "hard": 0.5}


class WarehouseOptions(TaskOptions):
    headline = "team_return"

    size: Literal["tiny", "small", "medium", "large"] = Field("tiny", description="the floor plan")
    nagents: int = Field(4, ge=1, le=MAX_CROWD, description="number of robots")
    difficulty: Literal["easy", "normal", "hard"] = Field(
        "normal", description="2, 1 or 0.5 requests for each robot are open at any time"
    )
    max_steps: int = Field(500, ge=1, le=MAX_STEPS, description="length of an episode")

    @property
    def racks(self) -> tuple[int, int]:
        """Their rows and columns. The middle one of the last row is left out."""
        return _RACKS[self.size]

    @property
    def requests(self) -> int:
        return int(self.nagents * _REQUESTS_PER_AGENT[self.difficulty])

    def env_bytes(self) -> int:
        return 4096 * self.racks[0] * self.racks[1] + 32 * self.nagents**2

    @model_validator(mode="after")
    def _check(self) -> Self:
        shelves = (self.racks[0] * self.racks[1] - 1) * RACK_LENGTH * RACK_WIDTH
        if not 0 < self.requests < shelves:
            raise ValueError(
                f"nagents is {self.nagents}, which on {self.difficulty} makes {self.requests} requests, "
                f"but the {self.size} warehouse takes 1 to {shelves - 1}"
            )
        return self

    @property
    def team_size(self) -> int:
        return self.nagents
