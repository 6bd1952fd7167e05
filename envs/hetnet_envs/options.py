"""The options of the built-in tasks, each declared once. Nothing here loads torch."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator, model_validator

from hetnet_envs.errors import explain, refuse_unknown

MAX_DIM = 64
MAX_AGENTS = 512
MAX_STEPS = 1_000_000


class Declared(BaseModel):
    """A frozen set of named values with types, defaults, limits and help."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())

    @field_validator("*", mode="before")
    @classmethod
    def _no_bool_for_number(cls, value: Any, info: ValidationInfo) -> Any:
        # YAML reads `yes` and `on` as true, which pydantic would take for 1.
        if isinstance(value, bool) and "bool" not in str(cls.model_fields[str(info.field_name)].annotation):
            raise ValueError("must not be true or false")
        return value


class GridOptions(Declared):
    dim: int = Field(5, ge=2, le=MAX_DIM, description="side of the grid")
    vision: int = Field(2, ge=0, le=MAX_DIM, description="radius of the square that an agent sees")
    max_steps: int = Field(80, ge=1, le=MAX_STEPS, description="steps after which an episode is truncated")

    def _require_room(self, agents: int, targets: int) -> Self:
        if agents + targets > self.dim**2:
            raise ValueError(
                f"dim is {self.dim}, which gives {self.dim**2} cells, but {agents} agents and {targets} target(s) "
                "each need a cell to start on; raise dim or use fewer agents"
            )
        return self


class PredatorPreyOptions(GridOptions):
    nagents: int = Field(3, ge=1, le=MAX_AGENTS, description="number of agents")

    @model_validator(mode="after")
    def _check(self) -> Self:
        return self._require_room(self.nagents, 1)


class GridTeamOptions(GridOptions):
    nfriendly_P: int = Field(2, ge=0, le=MAX_AGENTS, description="number of perception agents")
    nfriendly_A: int = Field(1, ge=0, le=MAX_AGENTS, description="number of action agents")
    A_vision: int = Field(-1, ge=-1, le=MAX_DIM, description="vision of the action agents; -1 is blind")

    @property
    def targets(self) -> int:
        return 1

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.nfriendly_P + self.nfriendly_A == 0:
            raise ValueError("nfriendly_P and nfriendly_A are both 0, but a team needs at least 1 agent")
        return self._require_room(self.nfriendly_P + self.nfriendly_A, self.targets)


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


_JUNCTIONS = {
    "easy": {"dim": 6, "nagents": 5, "max_steps": 20, "add_rate_min": 0.1, "add_rate_max": 0.3},
    "medium": {"dim": 14, "nagents": 10, "max_steps": 40, "add_rate_min": 0.05, "add_rate_max": 0.2},
    "hard": {"dim": 18, "nagents": 20, "max_steps": 80, "add_rate_min": 0.02, "add_rate_max": 0.05},
}


class TrafficJunctionOptions(Declared):
    difficulty: Literal["easy", "medium", "hard"] = Field("easy", description="the roads, and the other defaults")
    dim: int = Field(6, ge=4, le=MAX_DIM, description="side of the grid (one more on easy)")
    vision: int = Field(1, ge=0, le=MAX_DIM, description="radius of the square that a car sees")
    nagents: int = Field(5, ge=1, le=MAX_AGENTS, description="slots for cars")
    max_steps: int = Field(20, ge=1, le=MAX_STEPS, description="length of an episode")
    add_rate_min: float = Field(0.1, ge=0, le=1, description="chance of a new car at each entry, up to curr_start")
    add_rate_max: float = Field(0.3, ge=0, le=1, description="that chance from curr_end on, and in evaluation")
    curr_start: int = Field(0, ge=0, description="epoch at which the rate starts to rise")
    curr_end: int = Field(0, ge=0, description="epoch at which the rate reaches add_rate_max")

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


class ParticleOptions(Declared):
    max_steps: int = Field(25, ge=1, le=MAX_STEPS, description="length of an episode")


class SpreadOptions(ParticleOptions):
    nagents: int = Field(3, ge=1, le=MAX_AGENTS, description="number of agents, and of landmarks")
    local_ratio: float = Field(0.5, ge=0, le=1, description="weight of an agent's own collisions in its reward")


TASK_OPTIONS: dict[str, type[Declared]] = {
    "predator_capture": GridTeamOptions,
    "predator_prey": PredatorPreyOptions,
    "fire_commander": FireCommanderOptions,
    "traffic_junction": TrafficJunctionOptions,
    "simple_spread": SpreadOptions,
    "simple_speaker_listener": ParticleOptions,
}


def task_options(task: str, given: Mapping[str, Any]) -> Declared:
    """Check `given` against what the task declares, and fill in its defaults."""
    declared = TASK_OPTIONS[task]
    refuse_unknown(given, declared.model_fields, f"{task} option")
    try:
        return declared(**given)
    except ValidationError as error:
        raise explain(error, declared, given) from None
