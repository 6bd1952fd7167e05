"""The boundary of recorded batches: a program's inputs are parameters, buffers, carried state and named scalars.

All else that the networks' Python reads is a constant of the program, so the batch is recorded anew if it changes.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from numbers import Number
from typing import Any, TypeVar

from torch import Tensor

from hetnet import compiler, ops
from hetnet.algorithms.algorithm import Algorithm
from hetnet.compiler.program import Program
from hetnet.compiler.python_state import PythonState
from hetnet.layers.scalars import Plugin
from hetnet.networks.actor import Actor, can_record
from hetnet.rollouts.collector import Collector
from hetnet.system.errors import BadInputError
from hetnet_envs.support.records import map_tensors, tensors_of
from hetnet_envs.tasks.task import Task

# Recording takes time and memory for each step and each update, which a short run would not win back.
MOST_STEPS, MOST_UPDATES = 512, 256
_OF_EVERY_TASK = ("world", "steps", "_before_restart", "team")
Result = TypeVar("Result")


def may_record(algorithm: Algorithm) -> bool:
    updates = algorithm.update_period or algorithm.updates_per_batch
    if algorithm.settings.partners and algorithm.actor.communicates:  # the exchange goes back and forth in Python
        return False
    return algorithm.settings.rollout_steps <= MOST_STEPS and updates <= MOST_UPDATES and can_record(algorithm)


def users_plugins(algorithm: Algorithm) -> list[Plugin]:
    return [module for module in algorithm.modules() if isinstance(module, Plugin) and not compiler.is_built_in(module)]


def python_state(algorithm: Algorithm, contents: bool = False, **others: object) -> PythonState:
    """A snapshot of the networks and any `others`, leaving out the inputs of their programs."""
    radio, carried = algorithm.actor.radio, [] if contents else tensors_of(algorithm.worker_state())
    roots = {"algorithm": algorithm, "radio": radio and vars(radio), **others}
    return PythonState(roots, [algorithm.actor.scalars, *carried], contents)


def unsaved_state(actor: Actor) -> PythonState:
    """What a user's method and encoders read that no checkpoint holds, so that evaluation would not see it change."""
    parts = [actor.method, *(embedding.encoder for embedding in actor.encoders)]
    roots = {name: part for name, part in actor.named_modules() if part in parts and not compiler.is_built_in(part)}
    return PythonState(roots, [actor.scalars, *actor.state_dict(keep_vars=True).values()], contents=True)


def task_rules(task: Task[Any] | None) -> dict[str, object]:
    """All that a task's steps depend on, beside its carried state. Of a built-in one, only numbers ever change."""
    if task is None:
        return {}
    if compiler.is_built_in(task):
        return {name: value for name, value in vars(task).items() if isinstance(value, Number | str)}
    return {name: value for name, value in vars(task).items() if name not in _OF_EVERY_TASK} | {"__class__": type(task)}


def changes_itself(path: str) -> str:
    return (
        f"changes {path} as it runs, which a recorded batch would not repeat; use a named scalar or change a buffer "
        "in place, or set recordable = False"
    )


class Recordings:
    """Runs each part of a batch: in Python the first time, and as a program after that, where it may."""

    def __init__(self, algorithm: Algorithm, collector: Collector) -> None:
        self.algorithm, self.collector = algorithm, collector
        # A program overwrites the last batch's tensors, which only a worker is sure to be done with.
        self.allowed = False
        self._has_users_code = bool(users_plugins(algorithm))
        self._has_users_task = collector.task is not None and not compiler.is_built_in(collector.task)
        self._changed_last_time = False  # the last recording changed the Python state
        self.forget()

    def forget(self) -> None:
        self._programs: compiler.Programs | None = None
        self._state: PythonState | None = None  # as the programs assume it
        self._task_state: PythonState | None = None  # a part of it, which is quick to read again
        self._complete = False  # every part of a batch has its program

    @property
    def active(self) -> bool:
        return self.allowed and may_record(self.algorithm)

    def notice_changes(self) -> None:
        if self._state is not None and self._read_state() != self._state:
            self.forget()

    def begin_batch(self, play: Callable[[], Result]) -> Result:
        """Collect the batch's rollout with `play`, or with its program."""
        if not self._complete:
            self.forget()
        elif self._has_users_code:  # its `before_rollout` and `after_step` run between the programs
            self.notice_changes()
        elif self._has_users_task and self._read_task() != self._task_state:  # as by a curriculum
            self.forget()
        if not self._complete and self.active:
            self._programs, self._state, self._task_state = compiler.Programs(), self._read_state(), self._read_task()
        if self._programs is None:
            return play()
        played, carried = self._programs.run("play", partial(self._play_from, play), self._carried())
        self._carry(carried)
        return played

    def run(self, key: Hashable, function: Callable[..., Result], *inputs: Any) -> Result:
        return function(*inputs) if self._programs is None else self._programs.run(key, function, *inputs)

    def recorded(self, keys: Sequence[Hashable]) -> list[tuple[Program, Any]]:
        """The programs of these parts, each with the result that it fills. Empty until the batch is recorded."""
        programs = self._programs if self._complete else None
        return [(programs[key].program, programs[key].result) for key in keys] if programs else []

    def end_batch(self, updates: Iterator[object]) -> None:
        """Runs what follows the last of the `updates`, and checks that a new recording has had no side effects."""
        if self._programs is None or not self.algorithm.update_period:
            self.run("end", partial(next, updates, None))
        if self._state is None or self._complete:
            return
        changed = self._read_state().changed_since(self._state)
        if changed and self._changed_last_time:  # a first batch may fill a cache
            raise BadInputError(f"a recordable class {changes_itself(changed[0])}")
        self._changed_last_time, self._complete = bool(changed), not changed

    def _carried(self) -> tuple[Any, ...]:
        """The tensors that one batch leaves to the next."""
        return self.collector.carried, self.algorithm.worker_state()

    def _carry(self, carried: tuple[Any, ...]) -> None:
        self.collector.carried = carried[0]
        self.algorithm.load_worker_state(carried[1])

    def _play_from(self, play: Callable[[], Result], carried: tuple[Any, ...]) -> tuple[Result, tuple[Any, ...]]:
        self._carry(carried)
        return play(), map_tensors(Tensor.clone, self._carried())

    def _read_state(self) -> PythonState:
        return python_state(self.algorithm, task=task_rules(self.collector.task), kernels=ops.loaded())

    def _read_task(self) -> PythonState:
        return PythonState(task_rules(self.collector.task))
