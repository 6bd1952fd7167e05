"""EnvPool's environments. They are Gymnasium vector environments, except that their seeds are fixed when made."""

from typing import Any

from hetnet_envs.support.errors import BadInputError, refuse_unknown
from hetnet_envs.support.importing import import_module

LARGEST_SEED = 2**30  # EnvPool adds each environment's index, in 32 bits


def make_pool(name: str, /, num_envs: int, device: object, **options: Any) -> Any:
    """It runs on the CPU whatever the `device`, and by default on one thread, since each core has a worker."""
    envpool = import_module("envpool")
    refuse_unknown([name], envpool.list_all_envs(), "EnvPool task")
    return envpool.make_gymnasium(name, **{"num_threads": 1, **options, "num_envs": num_envs})


def is_pool(env: Any) -> bool:
    return any(base.__name__ == "EnvPoolMixin" for base in type(env).__mro__)


def require_lockstep(env: Any) -> None:
    if is_pool(env) and (env.config["batch_size"] != env.num_envs or env.config["max_num_players"] != 1):
        raise BadInputError("an EnvPool must step all its environments at once, with one player; leave out batch_size")


def seeded_anew(env: Any, seed: int) -> Any:
    """`env`, with a new pool under its wrappers. Otherwise every worker would play the same episodes."""
    if not is_pool(env):
        env.env = seeded_anew(env.env, seed)
        return env
    spec = type(env.spec)(env.spec.config._replace(seed=seed % LARGEST_SEED, env_seed=[]))
    pool = type(env)(spec)
    vars(pool).update({name: value for name, value in vars(env).items() if name.startswith("_render")})
    env.close()
    return pool
