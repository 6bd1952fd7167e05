"""Named scalars: the values that change during a run. Every worker computes them alike, from counts that all share."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from hetnet.settings.bounds import multiplier_name
from hetnet.settings.config import Config
from hetnet.settings.groups import TUNABLE
from hetnet.settings.plugins import users_own
from hetnet.settings.scenario import curriculum_at, interpolate
from hetnet.system.errors import BadInputError, warn
from hetnet_envs.support.errors import suggest
from hetnet_envs.team import Team

_READ_BY_THE_OPTIMIZER = ("lrate", "max_grad_norm")
NOVELTY_SHARE = 0.4  # of the run; after that, only the task's own rewards are learned from
SHAPING_SHARE = 0.5  # likewise, as in JaxMARL's Overcooked baselines
ACTOR_LEARNS = "actor_learns"  # the scalar that is 0 during `warmup`, and 1 after it
FIRST_ACTOR_RATE, FEWEST_RISING_BATCHES = 0.01, 10
# A clone's Box actions stray little, so its critic misjudges the states nearby, and a lower lambda leans on that.
BOX_CLONE_LAMBDA = 0.97


class Clock(NamedTuple):
    updates: int  # made so far, by all workers
    progress: float  # the share of total_steps that is done


class Steering(NamedTuple):
    """What the master sets for every worker: three things at the wish of callbacks, then the regulators' state."""

    options: Mapping[str, Any] = {}  # of the environments' `reset`
    scalars: Mapping[str, float] = {}
    trainable: tuple[bool, ...] = ()  # each parameter's `requires_grad`, once a callback has changed any
    rate_factor: float = 1.0  # how far `max_kl` holds the learning rate below its schedule
    entropy_factor: float = 1.0  # how far `min_entropy` holds `entr` above its own
    first_entropy: float = 0.0
    controls: Mapping[str, list[float]] = {}  # by scalar: a constraint's multiplier, then its regulator's state

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> "Steering":
        """From a strategy's `state_dict`."""
        return cls(**{name: state[name] for name in cls._fields if name in state})


NO_STEERING = Steering()
# The choices of `--lr_schedule`, as factors of the first learning rate.
SCHEDULES: dict[str, Callable[[Clock], float]] = {
    "constant": lambda clock: 1.0,
    "linear": lambda clock: 1 - clock.progress,
    "cosine": lambda clock: (1 + math.cos(math.pi * clock.progress)) / 2,
    "inverse_power": lambda clock: (clock.updates + 1) ** -0.6,
}


def rate_factor(config: Config, progress: float, steering: Steering) -> float:
    """How far the learning rate is held below its schedule. As the actor joins in, it starts again from very low."""
    rise = max(config.warmup, FEWEST_RISING_BATCHES * config.num_envs * config.rollout_steps / config.total_steps)
    risen = (progress - config.warmup) / rise
    return steering.rate_factor * (FIRST_ACTOR_RATE ** (1 - risen) if config.warmup and 0 <= risen < 1 else 1.0)


def scalars_at(config: Config, team: Team, clock: Clock, steering: Steering = NO_STEERING) -> dict[str, float]:
    """Every scalar's value at that point of the run."""
    constants = {name: getattr(config, name) for name in TUNABLE}
    if config.gae_lambda is None:
        usual = Config.model_fields["gae_lambda"].default
        constants["gae_lambda"] = BOX_CLONE_LAMBDA if team.has_box_actions else usual
    return constants | {"progress": clock.progress} | changing_scalars(config, clock, steering)


def changing_scalars(config: Config, clock: Clock, steering: Steering = NO_STEERING) -> dict[str, float]:
    """The scalars that vary. A callback's value wins over `--schedule`, and that over the other settings."""
    progress = clock.progress
    values = {
        "lrate": config.lrate
        * SCHEDULES[config.lr_schedule or "linear"](clock)
        * rate_factor(config, progress, steering),
        "epsilon": interpolate([config.epsilon, config.epsilon_final], progress / config.epsilon_share),
        "shaping": interpolate([1, 0], progress / SHAPING_SHARE),
    }
    if config.entr_final is not None or config.min_entropy:
        final = config.entr if config.entr_final is None else config.entr_final
        values["entr"] = interpolate([config.entr, final], progress) * steering.entropy_factor
    if config.novelty:
        values["novelty"] = interpolate([config.novelty, 0], progress / NOVELTY_SHARE)
    if config.warmup:
        values[ACTOR_LEARNS] = float(progress >= config.warmup)
    for name in map(multiplier_name, config.constraints):
        values[name] = steering.controls.get(name, [0.0])[0]
    if config.worst_warmup:
        values["worst_ratio"] = interpolate([0, config.worst_ratio], progress / config.worst_warmup)
    for name, option in config.reset_options(progress, steering.options).items():
        # An environment's option may have the name of a setting, and is then no scalar.
        if name in config.curriculum and name not in (*TUNABLE, "progress") and isinstance(option, int | float):
            values[name] = option
    return values | curriculum_at(config.schedule, progress, fractions=True) | dict(steering.scalars)


def unread_scalars(names: Iterable[str], read: Collection[str]) -> dict[str, str]:
    """A complaint for each of the names that was not `read`, since it would change nothing, in silence."""
    read = sorted({*read, *_READ_BY_THE_OPTIMIZER})
    listing = f"; it reads {', '.join(read)}"
    return {
        name: f"{name}, which nothing has read{suggest(name, read) or listing}" for name in names if name not in read
    }


def require_schedule_is_read(config: Config, read: Collection[str]) -> None:
    """Call after a trial batch. A user's class may read a name only later in the run, so that gets a warning."""
    for name, complaint in unread_scalars(config.schedule, read).items():
        if name in Config.model_fields or suggest(name, read) or not users_own(config):
            raise BadInputError(f"schedule names {complaint}")
        warn(f"schedule names {complaint}")
