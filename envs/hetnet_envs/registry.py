"""From a name or a factory to a batched environment."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

import gymnasium
import pettingzoo
import torch
from pettingzoo.env_registry.exceptions import FailedToImport, PettingZooRegistryError
from pettingzoo.utils.conversions import aec_to_parallel

from hetnet_envs.adapters.gymnasium_team import GymnasiumTeam, is_team
from hetnet_envs.adapters.pettingzoo_copies import PettingZooCopies
from hetnet_envs.adapters.vmas_batch import VmasBatch
from hetnet_envs.interface import TeamEnv
from hetnet_envs.support.errors import BadInputError, refuse_unknown, suggest
from hetnet_envs.support.importing import import_module, import_object, import_path, search_current_folder
from hetnet_envs.tasks import TASKS, task_options
from hetnet_envs.tasks.task import Task
from hetnet_envs.wrappers.single_copy import SingleCopy

Factory = Callable[..., Any]

# Names that reach only registries, or the environment modules of well-known packages.
_HARMLESS = re.compile(r"[\w\-/]+|(mpe2|pettingzoo)(\.[a-z]\w*)+_v\d+|(lbforaging|rware):[\w\-]+-v\d+")


def names_code(name: str) -> bool:
    """Whether making this environment imports a module of the name's own choosing."""
    return _HARMLESS.fullmatch(name) is None


def _make_task(name: str, options: Mapping[str, Any], num_envs: int, device: torch.device) -> Task[Any]:
    task: Task[Any] = resolve_name(f"hetnet_envs.tasks.{TASKS[name].rules}")(
        task_options(name, options), num_envs, device
    )
    return task


def parallel_env(name: str, *, render_mode: str | None = None, **options: Any) -> SingleCopy:
    """One copy of a built-in task as a PettingZoo `ParallelEnv`."""
    refuse_unknown([name], TASKS, "built-in task")
    return SingleCopy(name, _make_task(name, options, 1, torch.device("cpu")), render_mode)


def make(
    env: str | Factory,
    num_envs: int = 1,
    device: str | torch.device = "cpu",
    *,
    options: Mapping[str, Any] | None = None,
    classes: Mapping[str, Sequence[str]] | None = None,
    trust_code: bool = True,
) -> TeamEnv:
    """`num_envs` copies of whatever `env` names or makes. Without `trust_code`, a name imports no module of its own."""
    device, options = torch.device(device), dict(options or {})
    if isinstance(env, str):
        if names_code(env) and not trust_code:
            raise BadInputError(
                f"the environment is {env}, and importing that runs its code; name it again with --env_name "
                "(env= in Python), or pass --trust_code"
            )
        if env in TASKS:
            if classes:
                raise BadInputError(f"classes is for outside environments, but {env} has its own")
            return _make_task(env, options, num_envs, device)
        if env.startswith("vmas/"):
            return VmasBatch(env.removeprefix("vmas/"), options, num_envs, device, classes)
    elif not callable(env):
        raise BadInputError("env must be a function that makes an environment, since training needs many copies")
    name, factory = (env, find_factory(env, trust_code)) if isinstance(env, str) else (import_path(env), env)
    if "num_envs" in inspect.signature(factory).parameters:
        options |= {"num_envs": num_envs, "device": device}
    build = partial(_build, name, factory, options)
    first = build()
    if isinstance(first, TeamEnv):
        if first.num_envs != num_envs:
            raise BadInputError(
                f"{name} makes a TeamEnv, so it must take num_envs and device and make that many copies"
            )
        return first
    adapt = _adapter(name, first)
    return PettingZooCopies(adapt(first), lambda: adapt(build()), num_envs, device, classes)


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


def _adapter(name: str, env: Any) -> Callable[[Any], Any]:
    """What turns environments like `env` into PettingZoo parallel ones."""
    if isinstance(env, gymnasium.Env):
        return partial(GymnasiumTeam, team=is_team(env))
    if isinstance(env, pettingzoo.AECEnv):
        if not env.metadata.get("is_parallelizable"):
            raise _turn_based(name)
        return partial(aec_to_parallel)
    if not isinstance(env, pettingzoo.ParallelEnv):
        raise BadInputError(
            f"{name} made a {type(env).__name__}, not a pettingzoo.ParallelEnv, gymnasium.Env or hetnet_envs.TeamEnv"
        )
    return lambda same: same


def _turn_based(name: str) -> BadInputError:
    return BadInputError(
        f"{name} is turn-based, but here all agents act at once; write it as a ParallelEnv in which agents wait "
        "for their turn, with an action mask that then allows only a pass"
    )


def _registered(kind: Any, name: str) -> bool:
    try:
        pettingzoo.spec(kind, name)
    except (PettingZooRegistryError, ValueError):
        return False
    return True


def find_factory(name: str, trust_code: bool = True) -> Factory:
    """In order: a PettingZoo id, a module with `parallel_env`, a Gymnasium id, `module:factory`."""
    if name.startswith("mpe/"):
        import_module("mpe2")  # registers its environments
    if "/" in name and _registered("parallel", name):
        return partial(pettingzoo.make, "parallel", name)
    if "/" in name and _registered("aec", name):
        raise _turn_based(name)
    gymnasium_ids = {*gymnasium.registry, *(spec.name for spec in gymnasium.registry.values())}
    module_name, colon, attribute = name.partition(":")
    if colon:
        import_module(module_name)
        if "<" in attribute or all(part.isidentifier() for part in attribute.split(".")):
            factory: Factory = import_object(name)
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
        module = import_module(name)
        if not hasattr(module, "parallel_env"):
            raise _turn_based(name) if hasattr(module, "raw_env") else BadInputError(f"{name} has no parallel_env")
        parallel: Factory = module.parallel_env
        return parallel
    # The checker takes a team's list of rewards for a mistake.
    return partial(gymnasium.make, name, disable_env_checker=True)


def _is_module(name: str, trust_code: bool) -> bool:
    if "." in name:
        return "/" not in name and "-" not in name
    search_current_folder()
    return trust_code and name.isidentifier() and find_spec(name) is not None
