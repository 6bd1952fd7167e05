"""Importing a module, file or object by the name that the user gives."""

import importlib
import re
import sys
from functools import partial, reduce
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from hetnet_envs.support.errors import BadInputError, suggest


def search_current_folder() -> None:
    """`python -m` puts the current folder on the path; the `hetnet` command does not."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def import_module(name: str) -> ModuleType:
    """Import an installed module, or one in the current folder."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise BadInputError(f"{name!r} is not a module name; write it as in an import, like my_package.my_module")
    search_current_folder()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        parent, _, last = name.rpartition(".")
        # `from package import thing` also finds a module that the package only imports.
        if error.name == name and isinstance(found := getattr(sys.modules.get(parent), last, None), ModuleType):
            return found
        raise BadInputError(
            f"cannot import {name}: {error}; install its package with pip, or run from the folder that holds it"
        ) from error


def import_file(path: Path) -> ModuleType:
    """A Python file by its path, which may import its neighbours."""
    if not path.is_file():
        raise BadInputError(f"there is no file {path}")
    folder, name = str(path.parent.absolute()), f"_file_{path.absolute()}".replace(".", "_")
    if name not in sys.modules:
        if folder not in sys.path:
            sys.path.append(folder)
        spec = spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = module_from_spec(spec)  # first, since a dataclass looks its module up there
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def is_vmas_scenario(kind: object) -> bool:
    """Whether it is a subclass of VMAS's `BaseScenario`, told without importing VMAS."""
    return any(base.__module__ == "vmas.simulator.scenario" for base in getattr(kind, "__mro__", ()))


def import_object(path: str) -> Any:
    """The object named by `module:attribute`."""
    if "<" in path:
        raise BadInputError(
            f"{path} was made in a script and cannot be imported; name one as module:name, or pass the object"
        )
    module_name, _, attribute = path.partition(":")
    module = import_module(module_name)
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise BadInputError(f"{module_name} has no {attribute!r}{suggest(attribute, dir(module))}") from None


def import_path(thing: object) -> str:
    """The `module:name` under which a run records a factory or class that it was given as an object."""
    if isinstance(thing, partial):  # its arguments tell one task from another
        arguments = [*map(repr, thing.args), *(f"{key}={value!r}" for key, value in sorted(thing.keywords.items()))]
        return f"{import_path(thing.func)}<{re.sub(r' at 0x[0-9a-f]+', '', ', '.join(arguments))}>"
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"
