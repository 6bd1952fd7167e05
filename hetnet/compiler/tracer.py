"""Recording a function's tensor operations as a program, as a CUDA graph does on a GPU.

A program runs none of the function's Python. So the function must not read a tensor's values, no shape may depend on
them, and whatever changes between calls must be a tensor. What cannot keep to that goes through `on_host`.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from hetnet.compiler.layouts import TYPES
from hetnet.compiler.lowering import RULES, NoKernel
from hetnet.compiler.program import Program, Workspace, copy_into
from hetnet.compiler.rewriting import REWRITES
from hetnet.compiler.steps import Block, Effect, KernelStep, Place, PythonStep, Step
from hetnet.ops.library import listener, loaded
from hetnet_envs.support.records import map_tensors, tensors_of

Result = TypeVar("Result")
UNFILLED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
DRAWS = {"rand": Tensor.uniform_, "rand_like": Tensor.uniform_, "randn": Tensor.normal_, "randn_like": Tensor.normal_}
READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}

_tracer: ContextVar["Tracer | None"] = ContextVar("tracer", default=None)


class Kind(Enum):
    COMPOSITE = auto()  # torch writes it in other operations
    VIEW = auto()
    IN_PLACE = auto()
    PURE = auto()


@cache
def _describe(operation: Any) -> tuple[str, Kind]:
    name = operation.overloadpacket.__name__
    if operation.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return name, Kind.COMPOSITE
    if operation.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in operation.tags:
        return name, Kind.VIEW
    if READS_VALUES.intersection(operation.tags) and name not in REWRITES:
        raise RuntimeError(f"{operation} reads a tensor's values, so it cannot be recorded")
    if not operation._schema.is_mutable:
        return name, Kind.PURE
    return name if name.endswith("_") else str(operation), Kind.IN_PLACE  # with `out=`, it has no rule


def is_tracing() -> bool:
    return _tracer.get() is not None


def is_built_in(part: object) -> bool:
    return type(part).__module__.partition(".")[0] in ("hetnet", "hetnet_envs")


def is_recordable(part: object) -> bool:
    """Built-in classes keep the rules above, unless they say otherwise. Each class of a user's has to say so itself."""
    asked = is_built_in(part) or "recordable" in vars(type(part))
    return asked and bool(getattr(part, "recordable", True))


class Tracer(TorchDispatchMode):
    """Records operations. It runs each just as the program will, so the two agree bit for bit."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        library = loaded()
        assert library is not None
        self.library = library
        self.steps: list[Step] = []
        self._alive: WeakKeyDictionary[UntypedStorage, Block] = WeakKeyDictionary()
        self._draws: defaultdict[int, list[PythonStep]] = defaultdict(list)  # by the step that they go ahead of
        self._last_to_draw = 0  # the end of the latest step that may have drawn random numbers in its own way

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch would import its compiler, which takes seconds

    def finish(self, workspace: Workspace) -> Program:
        for storage, block in self._alive.items():
            block.storage = storage
        for index in reversed(self._draws):
            self.steps[index:index] = self._draws[index]
        return Program(self.library, self.steps, workspace)

    def add_kernel(self, kernel: str, arguments: Sequence[Any]) -> None:
        with torch._C.DisableTorchFunction():
            placed = [self._place(argument) if isinstance(argument, Tensor) else argument for argument in arguments]
        self.steps.append(KernelStep.of(self.library, kernel, placed))

    def add_python(
        self, function: Callable[..., Any], arguments: Any, keywords: Any, results: list[Tensor], effect: Effect
    ) -> None:
        self._note_new(results)
        given, made = tree_map_only(Tensor, self._place, [(arguments, keywords), results])
        reads = [leaf for leaf in tree_leaves(given) if isinstance(leaf, Place)]
        draws = torch.Tag.nondeterministic_seeded in getattr(function, "tags", ())
        effect = Effect.ARGUMENTS if draws else effect
        self.steps.append(
            PythonStep(function, given, made, effect, reads, made if effect is Effect.NOTHING else made + reads)
        )
        if draws or effect is Effect.ANYTHING:
            self._last_to_draw = len(self.steps)

    def _add_draw(self, fill: Callable[..., Tensor], result: Tensor, generator: torch.Generator | None) -> None:
        """Random draws keep their order but are grouped early, since each lone call into torch finds cold caches."""
        place = self._place(result)
        step = PythonStep(fill, ((place,), {"generator": generator}), [], Effect.ARGUMENTS, [], [place])
        self._draws[self._last_to_draw].append(step)

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        with torch._C.DisableTorchFunction():  # `_NoReading` is for the recorded code, and would slow all this down
            return self._record(operation, arguments, keywords or {})

    def _record(self, operation: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        name, kind = _describe(operation)
        if name == "lift_fresh":
            self._place(arguments[0]).block.is_constant = True
        if name in REWRITES:
            with self:
                if (rewritten := REWRITES[name](*arguments, **keywords)) is not None:
                    return rewritten
        if kind is Kind.COMPOSITE:
            with self:
                return operation.decompose(*arguments, **keywords)
        if kind is Kind.VIEW:
            return operation(*arguments, **keywords)
        if kind is Kind.IN_PLACE:
            if _lowered(name.removesuffix("_"), arguments[0], arguments, keywords):
                return arguments[0]
            self.add_python(operation, arguments, keywords, [], Effect.ARGUMENTS)
            return operation(*arguments, **keywords)
        result = operation(*arguments, **keywords)
        if name == "arange":  # the same every time
            with self:
                return result.clone()
        self._note_new(made := tensors_of(result))
        if name in DRAWS:
            self._add_draw(DRAWS[name], result, keywords.get("generator"))
            return result
        has_work = name not in UNFILLED and any(map(Tensor.numel, made))
        if has_work and not _lowered(name, result, arguments, keywords):
            self.add_python(operation, arguments, keywords, made, Effect.NOTHING)
        return result

    def _note_new(self, tensors: list[Tensor]) -> None:
        for storage in map(Tensor.untyped_storage, tensors):
            if storage not in self._alive:
                self._alive[storage] = Block(storage.nbytes())

    def _place(self, tensor: Tensor) -> Place:
        storage = tensor.untyped_storage()
        if (block := self._alive.get(storage)) is None:
            block = self._alive[storage] = Block(storage.nbytes(), storage)
        return Place(block, tensor.dtype, int(tensor.storage_offset()), tensor.shape, tensor.stride())


class _NoReading(TorchFunctionMode):
    """Refuses the methods that read a tensor's values with no operation that the tracer would see."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function in (Tensor.tolist, Tensor.numpy, Tensor.__array__) and is_tracing():
            raise RuntimeError(f"{function.__name__} reads a tensor's values, so it cannot be recorded")
        return function(*arguments, **keywords or {})


def _lowered(name: str, out: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> bool:
    groups = (part if isinstance(part, list | tuple) else (part,) for part in (out, *arguments))
    if name in RULES and all(leaf.dtype in TYPES for group in groups for leaf in group if isinstance(leaf, Tensor)):
        with suppress(NoKernel):
            RULES[name](out, *arguments, **keywords)
            return True
    return False


@contextmanager
def _reporting_to(tracer: Tracer | None) -> Iterator[None]:
    tokens = _tracer.set(tracer), listener.set(tracer.add_kernel if tracer else None)
    try:
        yield
    finally:
        _tracer.reset(tokens[0])
        listener.reset(tokens[1])


def _own_copy(record: Result) -> Result:
    return map_tensors(lambda tensor: tensor.detach().clone(memory_format=torch.contiguous_format), record)


def on_host(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` now and each time the program runs. It carries no gradient, and must not keep its arguments."""
    if (tracer := _tracer.get()) is None:
        return function(*arguments)
    tracer.__exit__(None, None, None)
    try:
        with _reporting_to(None), torch.no_grad():
            result = _own_copy(function(*arguments))
    finally:
        tracer.__enter__()
    tracer.add_python(function, arguments, {}, tensors_of(result), Effect.ANYTHING)
    return result


class _Recorded(NamedTuple):
    program: Program
    inputs: list[Tensor]
    result: Any


class Programs(dict[Hashable, _Recorded]):
    """Programs that run one after another. A later one may use the tensors that an earlier one has left."""

    def __init__(self) -> None:
        self._workspace = Workspace()

    def run(self, key: Hashable, function: Callable[..., Result], *inputs: Any) -> Result:
        """Record `function(*inputs)` at a key's first use. Later calls run the program, and refill the same result."""
        if (recorded := self.get(key)) is None:
            inputs, tracer = _own_copy(inputs), Tracer()
            with _reporting_to(tracer), _NoReading(), tracer:
                result = function(*inputs)
            self[key] = _Recorded(tracer.finish(self._workspace), tensors_of(inputs), result)
            return result
        with torch.no_grad():
            if recorded.inputs:
                copy_into(recorded.inputs, tensors_of(inputs))
            recorded.program.run()
        return recorded.result  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Programs, ()  # they hold addresses, so a copy records its own
