"""What JaxMARL's environments do not say of themselves in one way: their masks, layouts, endings and wins.

Only a process that opens one imports this module, and JAX with it.
"""

import io
import os
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from hetnet_envs.entities import Entities, Pointer
from hetnet_envs.spaces import Space
from hetnet_envs.support.errors import BadInputError, refuse_unknown

# Each worker has one core. JAX reads these as it starts, and sizes its thread pool by NPROC.
os.environ["XLA_FLAGS"] = f"--xla_cpu_multi_thread_eigen=false {os.environ.get('XLA_FLAGS', '')}"
os.environ.setdefault("NPROC", "1")
try:
    with redirect_stdout(io.StringIO()):  # it lists the packages that it did not find
        jaxmarl: Any = import_module("jaxmarl")
except ImportError as error:
    raise BadInputError(f"JaxMARL's environments need a package: pip install 'jaxmarl==0.2.*' ({error})") from error
jax: Any = import_module("jax")
jax.config.update("jax_cpu_enable_async_dispatch", False)
if not jax.config.jax_compilation_cache_dir:  # compiling SMAX takes half a minute
    _CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hetnet", "jax")
    jax.config.update("jax_compilation_cache_dir", str(_CACHE))
MAPS = import_module("jaxmarl.environments.smax.smax_env").MAP_NAME_TO_SCENARIO
LAYOUTS = import_module("jaxmarl.environments.overcooked").overcooked_layouts


class Game:
    """Any of the package's environments. Its methods take one environment's state."""

    agents_may_die = True

    def __init__(self, env: Any) -> None:
        self.env = env

    def observation_space(self, shape: tuple[int, ...]) -> Space:
        """From the shape of a real observation, since some declare another."""
        return spaces.Box(-np.inf, np.inf, shape, np.float32)

    def action_space(self, agent: str) -> Space:
        space = self.env.action_space(agent)
        if hasattr(space, "n"):
            return spaces.Discrete(int(space.n))
        if hasattr(space, "num_categories"):
            return spaces.MultiDiscrete(np.asarray(space.num_categories))
        low, high = (np.broadcast_to(np.float32(end), space.shape) for end in (space.low, space.high))
        return spaces.Box(low, high)

    def masks(self, state: Any) -> Mapping[str, Any] | None:
        try:
            masks: Mapping[str, Any] = self.env.get_avail_actions(state)
        except NotImplementedError:
            return None
        return masks

    def is_out_of_time(self, state: Any) -> Any:
        """For the last state of an episode: whether only the clock has ended it."""
        return state.step >= self.env.max_steps if hasattr(self.env, "max_steps") else False

    def has_won(self, state: Any) -> Any:
        """None if the game knows no wins."""


class Timed(Game):
    """MPE and Overcooked, which only the clock ends."""

    agents_may_die = False

    def is_out_of_time(self, state: Any) -> Any:
        return True


class Hanabi(Game):
    """A player who waits is allowed only the move that does nothing."""

    agents_may_die = False

    def masks(self, state: Any) -> Any:
        return self.env.get_legal_moves(state)


class Smax(Game):
    """The allies, against the package's scripted enemy."""

    def __init__(self, env: Any, entities: bool) -> None:
        super().__init__(env)
        self.has_entities = entities and env.observation_type == "unit_list"

    def observation_space(self, shape: tuple[int, ...]) -> Space:
        env, unit = self.env, len(self.env.unit_features)
        listed = Entities(allies=(env.num_allies - 1, unit), enemies=(env.num_enemies, unit), own=len(env.own_features))
        return listed if self.has_entities else super().observation_space(shape)

    def action_space(self, agent: str) -> Space:
        if self.has_entities and self.env.action_type == "discrete":
            return Pointer(self.env.num_movement_actions, "enemies", self.env.num_enemies)
        return super().action_space(agent)

    def _survivors(self, state: Any) -> tuple[Any, Any]:
        alive, allies = state.state.unit_alive, self.env.num_allies
        return alive[:allies].any(), alive[allies:].any()

    def is_out_of_time(self, state: Any) -> Any:
        allies, enemies = self._survivors(state)
        return allies & enemies

    def has_won(self, state: Any) -> Any:
        allies, enemies = self._survivors(state)
        return allies & ~enemies


def make_game(name: str, options: Mapping[str, Any]) -> Game:
    """`name` is an id of the package's, or `smax/MAP`, `overcooked/LAYOUT` or `overcooked_v2/LAYOUT`."""
    (family, _, variant), options = name.partition("/"), dict(options)
    if family == "smax":
        refuse_unknown([variant], MAPS, "SMAX map")
        family, options["scenario"] = "HeuristicEnemySMAX", MAPS[variant]
    elif variant:
        options["layout"] = variant
    refuse_unknown([family], [*jaxmarl.registered_envs, "smax"], "JaxMARL environment")
    if family == "overcooked" and isinstance(layout := options.get("layout"), str):
        refuse_unknown([layout], LAYOUTS, "Overcooked layout")
        options["layout"] = LAYOUTS[layout]
    entities = options.pop("entities", True) if family == "HeuristicEnemySMAX" else False
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            env = jaxmarl.make(family, **options)
    except (TypeError, ValueError, AssertionError, ImportError) as error:
        raise BadInputError(f"jaxmarl/{name} cannot be made: {error}") from error
    if family == "HeuristicEnemySMAX":
        return Smax(env, entities)
    return Hanabi(env) if family == "hanabi" else Timed(env) if family.startswith(("MPE", "overcooked")) else Game(env)
