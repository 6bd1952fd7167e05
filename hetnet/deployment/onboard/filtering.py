"""The run's action filter, which has the last word on each action."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import reduce
from pathlib import Path
from typing import Any

from hetnet.deployment.onboard.spaces import SpaceData, within_bounds

FILTER_FOLDER = "action_filter"


class OnboardFilter:
    """`script` is a function, or else a class or an object, of which each episode gets a fresh instance."""

    def __init__(self, script: Callable[..., Any], agent: str, space: SpaceData) -> None:
        self._script, self._agent, self._space, self._function = script, agent, space, script

    def reset(self) -> None:
        if self._function is not self._script and hasattr(self._function, "reset"):
            self._function.reset()
        elif not inspect.isroutine(inner := getattr(self._script, "func", self._script)):  # it may be a `partial`
            self._function = self._script() if isinstance(inner, type) else deepcopy(self._script)

    def __call__(self, observation: Any, action: Any) -> Any:
        return within_bounds(self._space, self._function(self._agent, observation, action))


def load_filter(folder: Path, described: Mapping[str, Any]) -> Any:
    """From the export's own copy of the modules, even if the program has imported others of the same names."""
    home, (module, _, attribute) = str((folder / FILTER_FOLDER).absolute()), described["name"].partition(":")
    copied = {Path(file).parts[0].removesuffix(".py") for file in described["files"]}

    def take_modules() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in copied}

    programs_own = take_modules()
    sys.path.insert(0, home)
    importlib.invalidate_caches()
    try:
        return reduce(getattr, attribute.split("."), importlib.import_module(module))
    finally:
        sys.path.append(sys.path.pop(sys.path.index(home)))  # the filter may import more when it is called
        take_modules()
        sys.modules.update(programs_own)
