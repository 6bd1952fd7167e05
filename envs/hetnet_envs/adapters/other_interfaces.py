"""Errors for environments with an unsupported interface. Each says how to convert the environment."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from gymnasium import spaces

from hetnet_envs.support.errors import BadInputError

_WRAP_GYM = "or wrap it in shimmy.GymV21CompatibilityV0(env=...) (pip install shimmy)"
_UPDATE_PETTINGZOO = "as a pettingzoo.ParallelEnv has done since 1.23"
# How the old interface fails in a call of ours, or inside one of Gymnasium's wrappers.
_OLD_GYM_ERRORS = (
    "keyword argument 'seed'",
    "values to unpack (expected 5, got 4)",
    "values to unpack (expected 2",
    "cannot unpack non-iterable",
)


def old_gym(evidence: str) -> BadInputError:
    return BadInputError(
        f"the environment has the old Gym interface ({evidence}); make reset(seed=None, options=None) return "
        f"(observation, info) and step return (observation, reward, terminated, truncated, info), {_WRAP_GYM}"
    )


def old_pettingzoo(evidence: str) -> BadInputError:
    return BadInputError(
        f"the environment has the old PettingZoo interface ({evidence}); make reset(seed=None, options=None) return "
        f"(observations, infos) and step return (observations, rewards, terminations, truncations, infos), "
        f"{_UPDATE_PETTINGZOO}"
    )


def rllib(evidence: str) -> BadInputError:
    return BadInputError(
        f"the environment has RLlib's MultiAgentEnv interface ({evidence}); wrap it in a pettingzoo.ParallelEnv that "
        'has possible_agents, observation_space(agent) and action_space(agent), drops "__all__", and takes each agent '
        "that has ended out of its list `agents`"
    )


def unknown_interface(name: str, env: Any) -> BadInputError:
    kind = type(env)
    if any(base.__module__ == "gym.core" for base in kind.__mro__):
        return BadInputError(
            f"{name} made a {kind.__name__} of the old gym package; wrap it in shimmy.GymV26CompatibilityV0(env=...), "
            "or in GymV21CompatibilityV0 if its step returns four values (pip install shimmy)"
        )
    return BadInputError(
        f"{name} made a {kind.__name__}, not a pettingzoo.ParallelEnv, gymnasium.Env, VMAS scenario or "
        "hetnet_envs.TeamEnv; wrap one agent in a gymnasium.Env, and a team that is given in dictionaries, as in "
        "RLlib's MultiAgentEnv, in a pettingzoo.ParallelEnv"
    )


def _has_info(result: Any) -> bool:
    """Whether `reset` has returned a pair that ends in an info."""
    return isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)


@contextmanager
def naming_old_gym() -> Iterator[None]:
    """Turns the errors that the old Gym interface causes into one that names it."""
    try:
        yield
    except (TypeError, ValueError) as error:
        trace = error.__traceback__
        while trace and trace.tb_next:
            trace = trace.tb_next
        package = trace.tb_frame.f_globals["__name__"].partition(".")[0] if trace else ""
        if package in ("gymnasium", "hetnet_envs") and any(text in str(error) for text in _OLD_GYM_ERRORS):
            raise old_gym(str(error)) from error
        raise


def pettingzoo_reset(env: Any, seed: int | None, options: Mapping[str, Any]) -> Any:
    """Reset `env`. It gets `options` only if there are any, and as a copy, since it may change them."""
    try:
        result = env.reset(seed=seed, options=deepcopy(dict(options))) if options else env.reset(seed=seed)
    except TypeError as error:
        if "keyword argument 'seed'" in str(error):
            raise old_pettingzoo("its reset takes no seed") from error
        _require_options(error)
        raise
    if not _has_info(result):
        raise old_pettingzoo("its reset returns no infos")
    return result


def gymnasium_reset(env: Any, seed: int | None, options: Mapping[str, Any] | None) -> tuple[Any, Mapping[str, Any]]:
    try:
        with naming_old_gym():
            result = env.reset(seed=seed, options=deepcopy(dict(options)) if options else None)
    except TypeError as error:
        _require_options(error)
        raise
    if not _has_info(result):
        raise old_gym("its reset returns no info")
    if isinstance(result[0], Mapping) and not isinstance(env.observation_space, spaces.Dict):
        raise rllib(f"its observation is a dictionary of {', '.join(map(str, result[0]))}, and its space is not")
    return result[0], result[1] or {}


def first_gymnasium_step(env: Any, action: Any) -> Any:
    with naming_old_gym():
        result = env.step(action)
    if len(result) > 2 and isinstance(result[2], Mapping):
        raise rllib("its step returns dictionaries by agent")
    if len(result) == 4:
        raise old_gym("its step returns four values")
    return result


def _require_options(error: TypeError) -> None:
    if "keyword argument 'options'" in str(error):
        raise BadInputError(f"the environment needs reset(seed=None, options=None), but {error}") from error
