"""Carrying environment ids that a script has registered over to worker processes, which never run that script."""

import importlib
import sys
from copy import copy
from typing import Any

import gymnasium
import pettingzoo

from hetnet_envs.support.importing import import_object


def _registries() -> list[dict[str, Any]]:
    return [gymnasium.registry, pettingzoo.parallel_registry, pettingzoo.aec_registry]


class Registrations:
    """The ids known in this process."""

    def __init__(self) -> None:
        self._packages: set[str] = set()
        self._specs: list[dict[str, Any]] = []
        for registry in _registries():
            self._specs.append({})
            for name, spec in registry.items():
                entry = spec.entry_point
                home = entry if isinstance(entry, str) else getattr(entry, "__module__", None) or "__main__"
                package = home.partition(":")[0].partition(".")[0]
                if package == "__main__" and isinstance(entry, str):
                    spec = copy(spec)
                    spec.entry_point = import_object(entry)
                elif package in sys.modules and package != "__main__":
                    self._packages.add(package)
                self._specs[-1][name] = spec

    def restore(self) -> None:
        # Packages first: one that registers an id a second time warns about it.
        for package in sorted(self._packages):
            importlib.import_module(package)
        for registry, specs in zip(_registries(), self._specs, strict=True):
            for name, spec in specs.items():
                registry.setdefault(name, spec)
