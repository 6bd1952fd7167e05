"""Action masks that an environment offers through a method, and not in its observations or infos."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from hetnet_envs.spaces import ActionLayout

MaskReader = Callable[[Sequence[Any]], Mapping[Any, Any]]  # from the agents that are present to their masks


def _find_method(env: Any) -> Any:
    """The environment's `action_masks`, looked for through Gymnasium's and PettingZoo's wrappers."""
    with suppress(AttributeError):
        return env.get_wrapper_attr("action_masks")
    return getattr(env, "action_masks", None) or getattr(getattr(env, "unwrapped", None), "action_masks", None)


def _is_required(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic


def has_mask_method(env: Any) -> bool:
    """Whether `env` has an `action_masks` method, or is a `GymnasiumTeam` around an environment that has."""
    return callable(_find_method(env)) or getattr(env, "has_mask_method", False)


def mask_reader(env: Any, agents: Sequence[Any], action_space: Callable[[Any], Any]) -> MaskReader | None:
    """A function that gives the masks by agent, or None if `env` has no `action_masks` method.

    The method may take an agent. If it takes none, it returns a dictionary, a list, or all masks joined in one row.
    """
    if not callable(method := _find_method(env)):
        return None
    if any(map(_is_required, inspect.signature(method).parameters.values())):
        return lambda present: {agent: method(agent) for agent in present}
    ends = np.cumsum([sum(ActionLayout(action_space(agent)).choices) for agent in agents])

    def read(present: Sequence[Any]) -> Mapping[Any, Any]:
        masks = method()
        if masks is None or (isinstance(masks, Mapping) and masks.keys() & set(agents)):
            return masks or {}
        if len(agents) == 1:
            return {agents[0]: masks}
        masks = list(masks.values()) if isinstance(masks, Mapping) else masks  # keyed by other names
        if np.isscalar(masks[0]):
            masks = np.split(np.asarray(masks), ends[:-1])
        return dict(zip(agents if len(masks) == len(agents) else present, masks, strict=True))

    return read


def with_masks(infos: Mapping[Any, Any], masks: Mapping[Any, Any]) -> dict[Any, Any]:
    """`infos` with each agent's mask added. A mask that is there already is kept."""
    return {**infos, **{agent: {"action_mask": mask, **(infos.get(agent) or {})} for agent, mask in masks.items()}}
