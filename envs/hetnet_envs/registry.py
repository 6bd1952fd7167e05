"""From a name or a factory to a batched environment."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
import pettingzoo
import torch
from gymnasium.vector import VectorEnv
from pettingzoo.env_registry.exceptions import FailedToImport, PettingZooRegistryError
from pettingzoo.utils.conversions import aec_to_parallel

from hetnet_envs.adapters.envpool import make_pool
from hetnet_envs.adapters.gymnasium_batch import GymnasiumBatch, find_agent
from hetnet_envs.adapters.gymnasium_team import GymnasiumTeam, is_team
from hetnet_envs.adapters.opened_envs import OpenedEnvs
from hetnet_envs.adapters.other_interfaces import rllib, unknown_interface
from hetnet_envs.adapters.pettingzoo_batch import PettingZooBatch, find_team
from hetnet_envs.adapters.taking_turns import TakingTurns
from hetnet_envs.adapters.vector_batch import VectorBatch
from hetnet_envs.adapters.vmas_batch import VmasBatch
from hetnet_envs.interface import TeamEnv
from hetnet_envs.sets import DEFAULT_LIMIT
from hetnet_envs.support.errors import BadInputError, refuse_unknown, suggest
from hetnet_envs.support.importing import (
    import_file,
    import_module,
    import_object,
    import_path,
    is_vmas_scenario,
    search_current_folder,
)
from hetnet_envs.support.options import as_declared
from hetnet_envs.tasks import JAXMARL, TASKS, task_options
from hetnet_envs.tasks.task import Task
from hetnet_envs.wrappers.from_numpy import FromNumpy
from hetnet_envs.wrappers.single_env import SingleEnv

Factory = Callable[..., Any]

# Names that reach only registries, or the environment modules of well-known packages.
_SAFE_NAME = re.compile(r"[\w\-/]+|(mpe2|pettingzoo)(\.[a-z]\w*)+_v\d+|(lbforaging|rware):[\w\-]+-v\d+")


def names_code(name: str) -> bool:
    """Whether making this environment would import a module that the name picks, and so run arbitrary code."""
    return _SAFE_NAME.fullmatch(name) is None


def _make_task(name: str, options: Mapping[str, Any], num_envs: int, device: torch.device) -> Task[Any]:
    task: Task[Any] = resolve_name(f"hetnet_envs.tasks.{TASKS[name].rules}")(
        task_options(name, options), num_envs, device
    )
    return task


def parallel_env(name: str, *, render_mode: str | None = None, **options: Any) -> SingleEnv:
    """A built-in task as a PettingZoo `ParallelEnv`."""
    refuse_unknown([name], TASKS, "built-in task")
    return SingleEnv(name, _make_task(name, options, 1, torch.device("cpu")), render_mode)


def make(
    env: str | Factory,
    num_envs: int = 1,
    device: str | torch.device = "cpu",
    *,
    options: Mapping[str, Any] | None = None,
    classes: Mapping[str, Sequence[str]] | None = None,
    trust_code: bool = True,
    reset_options: Mapping[str, Any] | None = None,
    max_set_size: int = DEFAULT_LIMIT,
    threaded: bool = False,
    agent_order: Sequence[str] = (),
) -> TeamEnv:
    """`num_envs` parallel environments of whatever `env` names or makes.

    Without `trust_code`, a name that would import arbitrary code is refused. The last four arguments are for PettingZoo
    and Gymnasium environments. `reset_options` go to the resets that find out the team.
    """
    device, options = torch.device(device), dict(options or {})
    name, source = env if isinstance(env, str) else import_path(env), load(env, trust_code)
    if name in TASKS:
        if classes:
            raise BadInputError(f"classes is for outside environments, but {name} has its own")
        return _make_task(name, options, num_envs, device)
    if name.startswith(JAXMARL):
        from hetnet_envs.adapters.jaxmarl_batch import JaxMarlBatch  # late, since JAX is large and cannot be forked

        return JaxMarlBatch(name.removeprefix(JAXMARL), options, num_envs, device, classes)
    if isinstance(source, str) or is_vmas_scenario(source):
        return VmasBatch(source if isinstance(source, str) else source(), options, num_envs, device, classes)
    options = as_declared(_declaration(source), options, unsaid_are_flags=isinstance(env, str) and not names_code(env))
    if "num_envs" in (parameters := inspect.signature(source).parameters):
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        takes_device = "device" in parameters or takes_any
        options |= {"num_envs": num_envs} | ({"device": device} if takes_device else {})
    opened = OpenedEnvs(name, threaded)
    build = partial(_build, name, source, options)
    reset_options = reset_options or {}
    try:
        first = opened.open(build)
        if threaded and (is_vmas_scenario(type(first)) or isinstance(first, TeamEnv | VectorEnv)):
            raise BadInputError(
                f"threaded_envs is for environments that step one by one, but {name} is batched already"
            )
        if is_vmas_scenario(type(first)):
            return VmasBatch(first, {}, num_envs, device, classes)
        if isinstance(first, TeamEnv | VectorEnv) and first.num_envs != num_envs:
            kind = "TeamEnv" if isinstance(first, TeamEnv) else "VectorEnv"
            raise BadInputError(f"{name} makes a {kind}, so it must take num_envs and make that many environments")
        if isinstance(first, VectorEnv):
            return VectorBatch(first, opened, device, classes, max_set_size)
        if isinstance(first, TeamEnv):
            return FromNumpy(first, device) if _gives_arrays(first, reset_options) else first
        adapt = opened.call(0, partial(_adapter, name, first, reset_options))
        if adapt is None:
            team = opened.call(0, partial(find_agent, first, classes, max_set_size, reset_options))
            return GymnasiumBatch(team, [first, *(opened.open(build) for _ in range(1, num_envs))], opened, device)
        envs = [opened.call(0, partial(adapt, first))]
        team = opened.call(0, partial(find_team, envs[0], classes, max_set_size, reset_options, agent_order))
        envs += [opened.call(index, partial(adapt, opened.open(build))) for index in range(1, num_envs)]
        return PettingZooBatch(team, envs, opened, device)
    except BaseException:
        with suppress(Exception):  # the first error is the one to report
            opened.close()
        raise


def _gives_arrays(env: TeamEnv, reset_options: Mapping[str, Any]) -> bool:
    if isinstance(env, Task):
        return False
    if reset_options:
        env.set_options(reset_options)
    return any(isinstance(features, np.ndarray) for features in env.reset(0).features)


def _declaration(factory: Factory) -> Factory:
    """The callable whose signature declares the options: for a Gymnasium id, the class behind it."""
    if isinstance(factory, partial) and factory.func is gymnasium.make:
        with suppress(gymnasium.error.Error, ImportError):
            entry = gymnasium.spec(factory.args[0].rpartition(":")[2]).entry_point
            return resolve_name(entry) if isinstance(entry, str) else entry or factory
    return factory


def load(env: str | Factory, trust_code: bool = True) -> Factory | str:
    """Import and return the environment's factory. A name that needs no factory, as a built-in task's, is returned."""
    if not isinstance(env, str):
        if not callable(env):
            raise BadInputError("env must be a function that makes an environment, since training needs many of them")
        return env
    if names_code(env) and not trust_code:
        raise BadInputError(
            f"the environment is {env}, and importing that runs its code; name it again with --env_name "
            "(env= in Python), or pass --trust_code"
        )
    name = env.removeprefix("vmas/")
    if name.endswith(".py"):
        scenario: Factory | None = getattr(import_file(Path(name).expanduser()), "Scenario", None)
        if scenario is None or not is_vmas_scenario(scenario):
            raise BadInputError(f"{name} must define a VMAS class named Scenario; name anything else as module:factory")
        return scenario
    ships_with_vmas = env.startswith("vmas/") and ":" not in name
    return name if env in TASKS or ships_with_vmas or env.startswith(JAXMARL) else find_factory(name, trust_code)


def _build(name: str, factory: Factory, options: Mapping[str, Any]) -> Any:
    try:
        return factory(**options)
    except (ImportError, FailedToImport, gymnasium.error.DependencyNotInstalled) as error:
        raise BadInputError(f"{name} needs a package that is not installed: {error.__cause__ or error}") from error
    except gymnasium.error.Error as error:
        raise BadInputError(f"env_name is {name!r}: {error}") from error
    except (TypeError, ValueError, AssertionError) as error:
        if not options or isinstance(error, BadInputError):
            raise
        raise BadInputError(f"{name} refuses env_args {dict(options)}: {error}") from error


def _adapter(name: str, env: Any, reset_options: Mapping[str, Any]) -> Callable[[Any], Any] | None:
    """A function that turns environments like `env` into PettingZoo parallel ones; None for a single agent's."""
    if any(base.__name__ == "MultiAgentEnv" for base in type(env).__mro__) and not _is_parallel(env):
        raise rllib(f"{type(env).__name__} is one")
    # A class may inherit from both libraries. PettingZoo's spaces are methods, which take an agent.
    if isinstance(env, gymnasium.Env) and isinstance(getattr(env, "action_space", None), gymnasium.Space):
        return GymnasiumTeam if is_team(env, reset_options) else None
    if isinstance(env, gymnasium.Wrapper) and _is_parallel(env.unwrapped):
        return attrgetter("unwrapped")
    if isinstance(env, pettingzoo.AECEnv):
        return partial(aec_to_parallel) if env.metadata.get("is_parallelizable") else TakingTurns
    if _is_parallel(env):
        return lambda same: same
    if isinstance(env, gymnasium.Env):
        raise BadInputError(
            f"{name} made a {type(env).__name__} with no Gymnasium space as its action_space; a team that is given in "
            "dictionaries, as in RLlib's MultiAgentEnv, must be wrapped in a pettingzoo.ParallelEnv"
        )
    if hasattr(env, "agent_iter"):
        return TakingTurns
    raise unknown_interface(name, env)


def _is_parallel(env: Any) -> bool:
    """Some packages, such as POGEMA, follow the interface without inheriting from it."""
    methods = (getattr(env, name, None) for name in ("reset", "step", "observation_space", "action_space"))
    follows = all(map(callable, methods)) and hasattr(env, "possible_agents") and not hasattr(env, "agent_iter")
    return isinstance(env, pettingzoo.ParallelEnv) or follows


def _registered(kind: Any, name: str) -> bool:
    try:
        pettingzoo.spec(kind, name)
    except (PettingZooRegistryError, ValueError):
        return False
    return True


def find_factory(name: str, trust_code: bool = True) -> Factory:
    """In order: an EnvPool task, a PettingZoo id, a module with `parallel_env`, a Gymnasium id, `module:factory`."""
    if name.startswith("envpool/"):
        return partial(make_pool, name.removeprefix("envpool/"))
    if name.startswith("mpe/"):
        import_module("mpe2")  # registers its environments
    for kind in ("parallel", "aec"):
        if "/" in name and _registered(kind, name):
            return partial(pettingzoo.make, kind, name)
    gymnasium_ids = {*gymnasium.registry, *(spec.name for spec in gymnasium.registry.values())}
    module_name, colon, attribute = name.partition(":")
    if colon:
        import_module(module_name)
        if "<" in attribute or all(part.isidentifier() for part in attribute.split(".")):
            found = import_object(name)
            factory: Factory | None = _factory_of(found) if isinstance(found, ModuleType) else found
            if not callable(factory):
                raise BadInputError(f"{name} must be a function or class that makes an environment")
            return factory
    elif name not in gymnasium_ids:
        if not _is_module(name, trust_code):
            known = [*TASKS, *pettingzoo.parallel_registry, *gymnasium.registry]
            raise BadInputError(
                f"env_name is {name!r}, which is no built-in task ({', '.join(TASKS)}), PettingZoo or Gymnasium id, "
                f"{'module' if trust_code else 'module allowed without --trust_code'}, module:factory or "
                f"vmas/scenario{suggest(name, known)}"
            )
        if (factory := _factory_of(import_module(name))) is None:
            raise BadInputError(f"{name} has no parallel_env, or env for a turn-based game")
        return factory
    # The checker takes a team's list of rewards for a mistake.
    return partial(gymnasium.make, name, disable_env_checker=True)


def _factory_of(module: ModuleType) -> Factory | None:
    factory = getattr(module, "parallel_env", None) or getattr(module, "env", None)
    return factory if inspect.isroutine(factory) or isinstance(factory, type | partial) else None


def _is_module(name: str, trust_code: bool) -> bool:
    if "." in name:
        return "/" not in name and "-" not in name
    search_current_folder()
    return trust_code and name.isidentifier() and find_spec(name) is not None
