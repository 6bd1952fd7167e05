"""Action masks that an environment offers through a method, and not in its observations or infos."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from hetnet_envs.spaces import ActionLayout

MaskReader = Callable[[Sequence[Any]], Mapping[Any, Any]]  # from the agents that are present to their masks


def _find_method(env: Any) -> Any:
    """Wrappers hide it: Gymnasium's look it up on request, and PettingZoo's know what they wrap."""
    with suppress(AttributeError):
        return env.get_wrapper_attr("action_masks")
    return getattr(env, "action_masks", None) or getattr(getattr(env, "unwrapped", None), "action_masks", None)


def has_mask_method(env: Any) -> bool:
    """The adapter of a Gymnasium environment says so for what it wraps."""
    return callable(_find_method(env)) or getattr(env, "has_mask_method", False)


def mask_reader(env: Any, agents: Sequence[Any], action_space: Callable[[Any], Any]) -> MaskReader | None:
    """For `action_masks(agent)`, or `action_masks()` by agent: as a dictionary, a list, or all in one row."""
    if not callable(method := _find_method(env)):
        return None
    parameters = inspect.signature(method).parameters.values()
    if any(it.default is it.empty and it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD) for it in parameters):
        return lambda present: {agent: method(agent) for agent in present}
    ends = np.cumsum([sum(ActionLayout(action_space(agent)).choices) for agent in agents])

    def read(present: Sequence[Any]) -> Mapping[Any, Any]:
        masks = method()
        if masks is None or (isinstance(masks, Mapping) and masks.keys() & set(agents)):
            return masks or {}
        if len(agents) == 1:
            return {agents[0]: masks}
        masks = list(masks.values()) if isinstance(masks, Mapping) else masks  # under names of its own
        if np.isscalar(masks[0]):
            masks = np.split(np.asarray(masks), ends[:-1])
        return dict(zip(agents if len(masks) == len(agents) else present, masks, strict=True))

    return read


def with_masks(infos: Mapping[Any, Any], masks: Mapping[Any, Any]) -> dict[Any, Any]:
    """A mask that an info holds already wins."""
    return {**infos, **{agent: {"action_mask": mask, **(infos.get(agent) or {})} for agent, mask in masks.items()}}
