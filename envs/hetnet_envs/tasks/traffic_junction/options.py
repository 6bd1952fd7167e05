"""The options of `traffic_junction`."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from hetnet_envs.tasks.limits import MAX_AGENTS, MAX_DIM, MAX_STEPS, view_table_bytes
from hetnet_envs.tasks.options import TaskOptions

_JUNCTIONS = {
    "easy": {"dim": 6, "nagents": 5, "max_steps": 20, "add_rate_min": 0.1, "add_rate_max": 0.3},
    "medium": {"dim": 14, "nagents": 10, "max_steps": 40, "add_rate_min": 0.05, "add_rate_max": 0.2},
    "hard": {"dim": 18, "nagents": 20, "max_steps": 80, "add_rate_min": 0.02, "add_rate_max": 0.05},
}


class TrafficJunctionOptions(TaskOptions):
    difficulty: Literal["easy", "medium", "hard"] = Field(
        "easy", description="the road layout; also sets the defaults below"
    )
    dim: int = Field(6, ge=4, le=MAX_DIM, description="side of the grid; on easy the side is dim + 1")
    vision: int = Field(1, ge=0, le=MAX_DIM, description="radius of the square that a car sees")
    nagents: int = Field(5, ge=1, le=MAX_AGENTS, description="slots for cars")
    max_steps: int = Field(20, ge=1, le=MAX_STEPS, description="length of an episode")
    add_rate_min: float = Field(0.1, ge=0, le=1, description="chance of a new car at each entry, up to curr_start")
    add_rate_max: float = Field(0.3, ge=0, le=1, description="that chance from curr_end on, and in evaluation")
    curr_start: int = Field(0, ge=0, description="epoch at which the rate starts to rise")
    curr_end: int = Field(0, ge=0, description="epoch at which the rate reaches add_rate_max")

    @classmethod
    def overruled(cls, earlier: Mapping[str, Any], later: Mapping[str, Any]) -> set[str]:
        changed = {name for name, value in later.items() if earlier.get(name) != value}
        other_roads = "difficulty" in changed and "difficulty" in earlier
        other_rate = changed & {"add_rate_min", "add_rate_max", "curr_start", "curr_end"}
        return {"add_rate"} if other_roads or other_rate else set()

    def at_epoch(self, epoch: int) -> dict[str, Any]:
        rise = max(0, epoch - self.curr_start) / max(1, self.curr_end - self.curr_start)
        rise = 1.0 if epoch >= self.curr_end else rise
        return {"add_rate": self.add_rate_min + rise * (self.add_rate_max - self.add_rate_min)}

    def as_played(self, reset_options: Mapping[str, Any]) -> dict[str, Any]:
        roads = self.model_dump(exclude={"add_rate_min", "add_rate_max", "curr_start", "curr_end"})
        return roads | {"add_rate": self.add_rate_max} | dict(reset_options)

    def table_bytes(self) -> int:
        return view_table_bytes(self.dim + 1, self.vision)

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_difficulty(cls, given: dict[str, Any]) -> dict[str, Any]:
        defaults = dict(_JUNCTIONS.get(str(given.get("difficulty", "easy")), {}))
        if isinstance(highest := given.get("add_rate_max"), int | float) and defaults:
            defaults["add_rate_min"] = max(0, min(defaults["add_rate_min"], highest))
        return {**defaults, **given}

    @model_validator(mode="after")
    def _check(self) -> Self:
        multiple, least = (3, 9) if self.difficulty == "hard" else (2, 4)
        if self.dim % multiple or self.dim < least:
            raise ValueError(f"dim is {self.dim}, but {self.difficulty} needs a multiple of {multiple} from {least} up")
        for low, high in (("add_rate_min", "add_rate_max"), ("curr_start", "curr_end")):
            if getattr(self, low) > getattr(self, high):
                raise ValueError(f"{low} is {getattr(self, low)}, but must be at most {high} ({getattr(self, high)})")
        return self

    @property
    def team_size(self) -> int:
        return self.nagents
