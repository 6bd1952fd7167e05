"""Callbacks: a user's code that watches a run, adds figures to it, and may steer or stop it."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat

from hetnet.settings.plugins import find_plugin
from hetnet.storage.folder import Line
from hetnet.storage.plain_data import from_plain, to_plain
from hetnet.system.errors import BadInputError
from hetnet.system.user_code import describe_failure, user_code

if TYPE_CHECKING:
    from hetnet.distributed.strategies.strategy import Strategy


class RunControl:
    """What a callback is handed. `trainer` is the master's `Trainer`, which holds the present weights."""

    def __init__(self, strategy: "Strategy", run_dir: Path) -> None:
        self.trainer, self.config, self.dir = strategy.trainer, strategy.config, run_dir
        self._strategy = strategy
        self._figures: dict[str, float] = {}
        self._stop_wanted = False

    @property
    def steps(self) -> int:
        return self._strategy.steps

    @property
    def progress(self) -> float:
        """The share of the run's steps that is done."""
        return self._strategy.job.clock().progress

    def log(self, name: str, value: SupportsFloat) -> None:
        """Add a figure to this epoch's metrics line and to TensorBoard."""
        self._figures[str(name)] = float(value.detach() if hasattr(value, "detach") else value)

    @property
    def options(self) -> dict[str, Any]:
        """What the environment's `reset` gets now, from the curriculum and from `set_options`."""
        return self.config.reset_options(self.progress, self._strategy.job.options)

    def set_options(self, **options: Any) -> None:
        """For every copy's episodes from the next batch on, in the place of the curriculum's. None unsets one."""
        job = self._strategy.job
        merged = job.options | from_plain(to_plain(options, "the options"))
        if merged := {name: value for name, value in merged.items() if value is not None}:
            self.trainer.env.set_options(self.config.reset_options(self.progress, merged))  # a bad one is never saved
        job.options = merged

    def stop(self) -> None:
        """Evaluate, save and end the run after this epoch, with status 0."""
        self._stop_wanted = True


class Callback:
    """Runs in the master process alone."""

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
        callbacks.append(item)
    return callbacks


class Callbacks:
    """A run's callbacks, called in order."""

    def __init__(self, callbacks: list[Callback], run: RunControl) -> None:
        self._run = run
        # By class and by place among its like, so that a resume may add or drop others.
        names = [type(callback).__qualname__ for callback in callbacks]
        self._by_key = {f"{names[i]}/{names[:i].count(names[i])}": callback for i, callback in enumerate(callbacks)}

    @property
    def stop_wanted(self) -> bool:
        return self._run._stop_wanted

    def start(self, states: dict[str, Any]) -> None:
        for key, callback in self._by_key.items():
            with self._calling(callback, starting=True):
                if states.get(key):
                    callback.load_state_dict(states[key])
                callback.on_start(self._run)
        to_plain(self.states(), "the callbacks' state_dict()")

    def epoch(self, line: Line) -> None:
        """Adds their figures to the line."""
        for callback in self._by_key.values():
            with self._calling(callback):
                callback.on_epoch(self._run, line)
            if self._run._figures:
                line["figures"], self._run._figures = line.get("figures", {}) | self._run._figures, {}

    def end(self) -> None:
        for callback in self._by_key.values():
            with self._calling(callback):
                callback.on_end(self._run)

    def states(self) -> dict[str, Any]:
        """One that cannot give its state must not cost the checkpoint."""
        states = {}
        for key, callback in self._by_key.items():
            try:
                with self._calling(callback):
                    states[key] = callback.state_dict()
            except Exception as error:
                logging.getLogger("hetnet").warning("warning: %s", describe_failure(f"{key}'s state_dict", error))
        return states

    def _calling(self, callback: Callback, starting: bool = False) -> AbstractContextManager[None]:
        return user_code(f"the callback {type(callback).__name__}", self._run.config.worker_timeout, starting)
