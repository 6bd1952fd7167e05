"""Callbacks: a user's code that watches a run, adds metrics to it, and may steer or stop it."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, SupportsFloat

from hetnet.compiler.python_state import PythonState, has_hooks
from hetnet.distributed.strategies.strategy import Strategy
from hetnet.runs.recording import python_state, task_rules, unsaved_state
from hetnet.settings.config import check_scalar
from hetnet.settings.groups import TUNABLE
from hetnet.settings.plugins import find_plugin, warn_of_uncalled
from hetnet.settings.schedules import scalars_at
from hetnet.storage.folder import Line
from hetnet.storage.plain_data import from_plain, to_plain
from hetnet.system.errors import BadInputError, warn
from hetnet.system.user_code import describe_failure, user_code

_MODES = (".hooks", ".training")  # of a module; a saved policy is not meant to keep them


class RunControl:
    """What a callback is handed. `trainer` is the master's `Trainer`, which holds the present weights."""

    def __init__(self, strategy: Strategy, run_dir: Path) -> None:
        self.trainer, self.config, self.dir = strategy.trainer, strategy.config, run_dir
        self._strategy = strategy
        self._metrics: dict[str, float] = {}
        self._stop_wanted = False

    @property
    def steps(self) -> int:
        return self._strategy.steps

    @property
    def progress(self) -> float:
        """The share of the run's steps that is done."""
        return self._strategy.job.clock().progress

    def log(self, name: str, value: SupportsFloat) -> None:
        """Add a metric to this epoch's metrics line and to TensorBoard."""
        self._metrics[str(name)] = _number(value)

    @property
    def options(self) -> dict[str, Any]:
        """What the environment's `reset` gets now, from the curriculum and from `set_options`."""
        return self.config.reset_options(self.progress, self._strategy.job.steering.options)

    def set_options(self, **options: Any) -> None:
        """Set reset options in every environment from the next batch on, overriding the curriculum. None unsets one."""
        job = self._strategy.job
        merged = dict(job.steering.options) | from_plain(to_plain(options, "the options"))
        if merged := {name: value for name, value in merged.items() if value is not None}:
            self.trainer.env.set_options(self.config.reset_options(self.progress, merged))  # a bad one is never saved
        job.steering = job.steering._replace(options=merged)

    @property
    def scalars(self) -> dict[str, float]:
        """The named scalars as the next batch will get them."""
        job = self._strategy.job
        return scalars_at(self.config, self.trainer.actor.team, job.clock(), job.steering)

    def set(self, **scalars: SupportsFloat | None) -> None:
        """Give named scalars these values in every worker, from the next batch on. None goes back to the schedule."""
        job = self._strategy.job
        values = dict(job.steering.scalars)
        for name, value in scalars.items():
            if name in self.config.curriculum and name not in TUNABLE:
                self.set_options(**{name: value})
            elif value is not None:
                values[name] = _number(value)
                check_scalar(self.config, name, values[name])
            elif name in (*TUNABLE, *self.config.schedule):
                values.pop(name, None)
            else:
                raise BadInputError(f"run.set({name}=None) would leave it with no value, since it has no schedule")
        job.steering = job.steering._replace(scalars=values)

    def stop(self) -> None:
        """Evaluate, save and end the run after this epoch, with status 0."""
        self._stop_wanted = True


def _number(value: SupportsFloat) -> float:
    return float(value.detach() if hasattr(value, "detach") else value)


class Callback:
    """The base of users' callbacks. They run in the master process alone."""

    def on_start(self, run: RunControl) -> None:
        """At each launch, before training."""

    def on_epoch(self, run: RunControl, line: Line) -> None:
        """After each epoch and its evaluation, before its metrics line is written."""

    def on_end(self, run: RunControl) -> None:
        """After the closing checkpoint, unless the run has failed."""

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain data, saved in each checkpoint."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """On a resume, before `on_start`, if it has saved anything."""


def make_callbacks(given: Sequence[Callback | type[Callback] | str], trust_code: bool) -> list[Callback]:
    callbacks = []
    for item in given:
        if not isinstance(item, Callback):
            kind = find_plugin("callbacks", item, trust_code)
            try:
                item = kind()
            except TypeError as error:
                raise BadInputError(
                    f"the callback {kind.__name__} cannot be made with no arguments ({error}); give its arguments "
                    "defaults, or pass an object to fit(callbacks=[...])"
                ) from error
        warn_of_uncalled(type(item))
        callbacks.append(item)
    return callbacks


class Callbacks:
    """A run's callbacks, called in order."""

    def __init__(self, callbacks: list[Callback], run: RunControl) -> None:
        self._run = run
        # Keyed by class and by place among those of that class, so that a resume may add or drop others.
        names = [type(callback).__qualname__ for callback in callbacks]
        self._by_key = {f"{names[i]}/{names[:i].count(names[i])}": callback for i, callback in enumerate(callbacks)}

    @property
    def listening(self) -> bool:
        return bool(self._by_key)

    @property
    def stop_wanted(self) -> bool:
        return self._run._stop_wanted

    def start(self, states: dict[str, Any]) -> None:
        for key, callback in self._by_key.items():
            with self._calling(callback, starting=True), _sharing_changes(callback, self._run):
                if states.get(key):
                    callback.load_state_dict(states[key])
                callback.on_start(self._run)
        to_plain(self.states(), "the callbacks' state_dict()")

    def epoch(self, line: Line) -> None:
        """Call each `on_epoch`, and add the metrics that they log to the line."""
        for callback in self._by_key.values():
            with self._calling(callback), _sharing_changes(callback, self._run):
                callback.on_epoch(self._run, line)
            if self._run._metrics:
                line["figures"], self._run._metrics = line.get("figures", {}) | self._run._metrics, {}

    def end(self) -> None:
        for callback in self._by_key.values():
            with self._calling(callback):
                callback.on_end(self._run)

    def states(self) -> dict[str, Any]:
        """Each callback's `state_dict`. One that fails is left out, so that the checkpoint is still saved."""
        states = {}
        for key, callback in self._by_key.items():
            try:
                with self._calling(callback):
                    states[key] = callback.state_dict()
            except Exception as error:
                warn(describe_failure(f"{key}'s state_dict", error))
        return states

    def _calling(self, callback: Callback, starting: bool = False) -> AbstractContextManager[None]:
        return user_code(f"the callback {type(callback).__name__}", self._run.config.worker_timeout, starting)


@contextmanager
def _sharing_changes(callback: Callback, run: RunControl) -> Iterator[None]:
    """A callback sees the master's trainer alone. What it changes there either reaches every worker, or is refused.

    A new learning rate, frozen weights and gradient hooks are passed on.
    """
    name, strategy, lrate = type(callback).__name__, run._strategy, run.scalars["lrate"]
    job, trainer = strategy.job, strategy.trainer
    alone = job.machines.count == 1 and not job.has_subprocesses
    steps_alone = job.machines.count == 1 and (alone or not strategy.workers_step)

    def state() -> PythonState:
        groups = [{**group, "params": None, "lr": None, "initial_lr": None} for group in trainer.optimizer.param_groups]
        optimizer = None if steps_alone else groups
        rules = task_rules(trainer.collector.task)
        return python_state(trainer.algorithm, contents=True, env=rules, optimizer=optimizer)

    for group in trainer.optimizer.param_groups:
        group["lr"] = lrate
    unhooked = [param for param in trainer.params if not has_hooks(param)]
    trainable, before = tuple(param.requires_grad for param in trainer.params), state()
    unsaved = unsaved_state(trainer.actor)
    yield
    if (group := trainer.optimizer.param_groups[0])["lr"] != lrate or "initial_lr" in group:  # a torch scheduler's mark
        run.set(lrate=group["lr"])
    if (flags := tuple(param.requires_grad for param in trainer.params)) != trainable:
        job.steering = job.steering._replace(trainable=flags)
    for param in unhooked:
        if param._backward_hooks and steps_alone:  # left in place, they would see the master's share alone
            job.master.gradient_hooks.append((param, param._backward_hooks))
            param._backward_hooks = None
    lost = [path for path in unsaved_state(trainer.actor).changed_since(unsaved) if not path.endswith(_MODES)]
    for path in state().changed_since(before):
        if lost or not alone or path.endswith(".settings"):
            raise BadInputError(
                f"the callback {name} changed {path} in the master, which workers or saved policies would lack; call "
                'run.set(name=value) and read self.scalars["name"], or for the environment call run.set_options'
            )
        job.moments = trainer.moments()  # it may have been a normalizer's
