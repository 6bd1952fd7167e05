"""Finding the user's code behind a run, by reading its imports. Nothing is run."""

import ast
import hashlib
import inspect
import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from operator import itemgetter
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from hetnet.settings.config import Config
from hetnet_envs.support.importing import search_current_folder

_NOT_THE_USERS = {"hetnet", "hetnet_envs", "torch", "numpy", "gymnasium", "pettingzoo", *sys.stdlib_module_names}
_NOT_THE_USERS -= {"__main__"}
_ENTRY_POINT = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_][\w.]*")


class UserModules:
    """Collects and hashes the user's code that some modules, files and objects depend on."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}  # by the path that each has within its package
        self.changed_at = 0.0  # when the newest of those was written
        self.installed: set[str] = set()  # the packages that they import
        self.script: Path | None = None  # the program that defines some of the objects
        self._hashed: list[Any] = []  # whatever else counts
        self._seen: set[str] = set()
        self._objects: dict[int, Any] = {}  # kept, so that no id is used twice
        self._words: set[object] = set()  # the names and constants in the code so far
        self._folders: list[str] = []
        search_current_folder()

    def hashes(self) -> dict[str, str]:
        return {name: hashlib.sha256(content).hexdigest() for name, content in sorted(self.files.items())}

    def digest(self) -> str:
        """One hash of all that was added; empty if nothing was."""
        if not (self.files or self._hashed):
            return ""
        return hashlib.sha256(repr([self.hashes(), self._hashed]).encode()).hexdigest()[:16]

    def add_bytes(self, content: bytes) -> None:
        self._hashed.append(hashlib.sha256(content).hexdigest())

    def add_file(self, path: Path) -> None:
        """Add a module that is named by its path, and may import the files beside it."""
        self._folders.append(str(path.parent))
        self._read(path, path.name, "")

    def add_module(self, name: str, named: bool = False) -> None:
        """An installed package counts only if it is `named` by the run, and then as a whole."""
        top, *inner = name.split(".")
        if name in self._seen or top in _NOT_THE_USERS or top == "__main__" or not (spec := self._find(top)):
            return
        self._seen.add(name)
        folders = [Path(folder) for folder in spec.submodule_search_locations or ()]
        homes = folders or [Path(spec.origin or "")]
        if {"site-packages", "dist-packages"} & {*homes[0].parts}:
            self.installed.add(top)
            if named:
                paths = [path for folder in folders for path in folder.rglob("*.py")] if folders else homes
                for path in sorted(paths):
                    self.add_bytes(path.read_bytes())
        elif not folders:
            self._read(homes[0], homes[0].name, "")
        else:
            self._add_member(top, inner, folders)

    def add_object(self, thing: Any) -> None:
        """A script also holds what launches a run, such as its seed, so of a script only what `thing` uses counts."""
        if _is_constant(thing):
            self._hashed.append(thing)
        elif id(thing) not in self._objects:
            self._objects[id(thing)] = thing
            for part in self._parts(thing):
                self.add_object(part)

    def _parts(self, thing: Any) -> Iterator[Any]:
        if isinstance(thing, ModuleType):
            self.add_module(thing.__name__)
        elif isinstance(thing, partial):
            yield from (thing.func, thing.args, sorted(thing.keywords.items(), key=itemgetter(0)))
        elif isinstance(thing, property):
            yield thing.fget
        elif isinstance(thing, staticmethod | classmethod) or inspect.ismethod(thing):
            yield thing.__func__
        elif isinstance(thing, CodeType):
            self._hashed.append((thing.co_code, thing.co_names))
            self._words.update(thing.co_names, thing.co_consts)
            yield from thing.co_consts
        elif isinstance(thing, type | FunctionType):
            yield from self._definition(thing)
        else:
            yield from self._contents(thing)

    def _contents(self, value: Any) -> Iterator[Any]:
        if isinstance(value, list | tuple):
            yield from (len(value), *value)
        elif isinstance(value, set | frozenset):
            yield tuple(sorted(_plain_text(item) for item in value))
        elif isinstance(value, Mapping):
            # A script's arguments also hold its seed and the like, which count only where its code reads them.
            unread = Config.model_fields.keys() - self._words
            yield from (part for item in value.items() if item[0] not in unread for part in item)
        elif hasattr(value, "tolist"):
            self.add_bytes(repr(value.tolist()).encode())
        elif isinstance(value, Namespace | SimpleNamespace) or self._is_users(type(value)):
            yield from (type(value), getattr(value, "__dict__", None) or _plain_text(value))
        else:
            yield _plain_text(value)

    def _is_users(self, kind: type) -> bool:
        self.add_module(home := kind.__module__)
        return home.partition(".")[0] not in _NOT_THE_USERS | self.installed

    def _definition(self, thing: type | FunctionType) -> Iterator[Any]:
        self.add_module(home := thing.__module__ or "")
        if home == "__main__":
            script = getattr(sys.modules[home], "__file__", None)
            self.script = Path(script) if script and Path(script).is_file() else None
        elif "<" not in thing.__qualname__ or home.partition(".")[0] in _NOT_THE_USERS:
            return
        if isinstance(thing, type):
            yield from thing.__bases__
            for name, member in list(vars(thing).items()):
                if callable(member) or not name.startswith(("__", "_abc")):
                    yield member
            return
        yield from (thing.__code__, *(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values())
        for cell in thing.__closure__ or ():
            with suppress(ValueError):  # it is still empty
                yield cell.cell_contents
        yield from (thing.__globals__[name] for name in _names(thing.__code__) if name in thing.__globals__)

    def _find(self, top: str) -> ModuleSpec | None:
        with suppress(ImportError, ValueError):
            return PathFinder.find_spec(top, self._folders) or find_spec(top)
        return None

    def _add_member(self, top: str, inner: list[str], folders: list[Path]) -> None:
        if inner:
            self.add_module(".".join([top, *inner[:-1]]))
        for folder in folders:
            base = folder.joinpath(*inner)
            for path in (base / "__init__.py", *([base.with_suffix(".py")] if inner else [])):
                place = Path(top, path.relative_to(folder))
                self._read(path, place.as_posix(), ".".join(place.parent.parts))

    def _read(self, path: Path, place: str, package: str) -> None:
        if path.is_file() and place not in self.files:
            self.files[place] = content = path.read_bytes()
            self.changed_at = max(self.changed_at, path.stat().st_mtime)
            for name in _imports(content, package):
                self.add_module(name)


def _imports(source: bytes, package: str) -> Iterator[str]:
    """The names that a module imports, in functions too, and its entry points. Some name objects, not modules."""
    with suppress(SyntaxError, ValueError, ImportError):  # a compiled module, or one that will fail by itself
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
            elif isinstance(node, ast.Constant) and (found := _ENTRY_POINT.fullmatch(str(node.value))):
                yield found[1]


def _names(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)]
    return [*code.co_names, *inner]


def _plain_text(value: Any) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return value is None or type(value) in (bool, int, float, complex, str, bytes)
