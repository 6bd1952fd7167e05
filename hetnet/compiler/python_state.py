"""All that an object's code can read besides its arguments: attributes at any depth, closures and globals.

A program holds these as constants, and each worker has its own copy of them, so a change must never pass unseen.
"""

import pickle
import random
import sys
import sysconfig
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hetnet.compiler.tracer import is_built_in

_PLAIN = {bool, int, float, str, bytes, type(None)}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_TORCH_INTERNALS = vars(nn.Module()).keys() - {"training"}
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def has_hooks(owner: nn.Module | Tensor) -> bool:
    if isinstance(owner, Tensor):
        return bool(owner._backward_hooks or owner._post_accumulate_grad_hooks)
    return any(map(vars(owner).get, _HOOKS))


class PythonState(dict[str, object]):
    """A snapshot: for each path, such as `actor.method.weights['beta']`, something that changes with its value."""

    def __init__(self, roots: Mapping[str, object], inputs: Iterable[object] = (), contents: bool = False) -> None:
        """`inputs` are left out. With `contents`, the values of tensors other than parameters are compared too."""
        self._inputs, self._contents = set(map(id, inputs)), contents
        self._visited: dict[int, tuple[str, object]] = {}  # holds each object, or a later one could get its id
        self._packages = {"__main__"}  # of the user's classes, wherever those are installed
        for name, root in roots.items():
            self._add(name, root)

    def changed_since(self, earlier: "PythonState") -> list[str]:
        if self == earlier:
            return []
        return [path for path in self | earlier if self.get(path, self) != earlier.get(path, earlier)]

    def _add(self, path: str, value: Any) -> None:
        if type(value) in _PLAIN:
            self[path] = value if value == value else "nan"
        elif id(value) in self._inputs:
            return
        elif isinstance(value, Tensor):
            self[path] = self._of_tensor(value)
        elif id(value) in self._visited:
            self[path] = self._visited[id(value)][0]
        else:
            self._visited[id(value)], parts = (path, value), self._parts(value)
            kind = value.__code__ if type(value) is FunctionType else type(value)
            self[path] = _summary(value) if parts is None else kind
            for suffix, part in parts or ():
                self._add(path + suffix, part)

    def _of_tensor(self, tensor: Tensor) -> object:
        if not self._contents:
            return tensor.data_ptr(), tensor.requires_grad, has_hooks(tensor)
        if isinstance(tensor, nn.Parameter):
            return id(tensor), has_hooks(tensor)
        return hash(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes())

    def _parts(self, value: Any) -> Iterable[tuple[str, object]] | None:
        """The value's parts, each with the suffix of its path. None for a library's object, which is opaque."""
        if isinstance(value, nn.Module):
            if not is_built_in(value) and not type(value).__module__.startswith("torch."):
                self._packages.add(type(value).__module__.partition(".")[0])
            members = [*value._parameters.items(), *value._buffers.items(), *value._modules.items()]
            return [(f".{name}", member) for name, member in [*members, ("hooks", has_hooks(value))]] + self._own(value)
        if isinstance(value, Mapping):
            return [(f"[{key!r}]", item) for key, item in value.items()]
        if isinstance(value, list | tuple | deque):
            return [(f"[{index}]", item) for index, item in enumerate(value)]
        if isinstance(value, MethodType | partial | property | staticmethod | classmethod):
            names = "__self__", "__func__", "func", "args", "keywords", "fget"
            return [(f".{name}", getattr(value, name)) for name in names if hasattr(value, name)]
        if isinstance(value, FunctionType) and self._is_users(value.__module__):
            return self._read_by(value)
        if isinstance(value, type) and self._is_users(value.__module__):
            named = [(f".{name}", item) for name, item in vars(value).items() if name != "__slotnames__"]
            return [*named, (".__bases__", value.__bases__)]
        if isinstance(value, SimpleNamespace) or self._is_users(type(value).__module__):
            return self._own(value)
        return None

    def _own(self, owner: Any) -> list[tuple[str, object]]:
        """An object's attributes, and its class if that is the user's."""
        kind: type = type(owner)
        slots = {name: getattr(owner, name, None) for name in getattr(kind, "__slots__", ())}
        attributes, skipped = slots | getattr(owner, "__dict__", {}), _not_state(kind)
        named = [(f".{name}", item) for name, item in attributes.items() if name not in skipped]
        return [*named, (".__class__", kind)] if self._is_users(kind.__module__) else named

    def _read_by(self, function: FunctionType) -> Iterable[tuple[str, object]]:
        """The function's defaults, its closure, and the globals that it names, also in the user's other modules."""
        code, names = function.__code__, _names_in(function.__code__)
        yield "(defaults)", (function.__defaults__, function.__kwdefaults__)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a variable that has no value yet
                yield f"({name})", cell.cell_contents
        for name in filter(function.__globals__.__contains__, names):
            yield f"({name})", (found := function.__globals__[name])
            if isinstance(found, ModuleType) and self._is_users(found.__name__):
                yield from ((f"({name}.{inner})", vars(found)[inner]) for inner in names if inner in vars(found))

    def _is_users(self, module_name: str | None) -> bool:
        return (module_name or "").partition(".")[0] in self._packages or _is_users_file(module_name)


@cache
def _is_users_file(module_name: str) -> bool:
    """Whether the module is a file of the user's, and no installed package."""
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if not file or module_name.startswith(("hetnet.", "hetnet_envs")):
        return False
    return not str(file).startswith(_INSTALLED)


@cache
def _not_state(kind: type) -> Collection[str]:
    caches = [name for base in kind.__mro__ for name, item in vars(base).items() if isinstance(item, cached_property)]
    return {*caches, *_TORCH_INTERNALS}


def _names_in(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant)]
    return [*code.co_names, *inner]


def _summary(value: Any) -> object:
    if isinstance(value, np.ndarray | np.generic | np.random.Generator | np.random.RandomState | random.Random):
        return hash(pickle.dumps(value))
    return repr(value) if type(value).__module__ in sys.stdlib_module_names else id(value)
