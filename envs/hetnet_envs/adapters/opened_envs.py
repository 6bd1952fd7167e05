"""The copies that a factory has made: where their calls run, and closing each whatever goes wrong."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from hetnet_envs.adapters.env_thread import EnvThread
from hetnet_envs.support.errors import BadInputError
from hetnet_envs.support.pulse import pulse

Result = TypeVar("Result")


class OpenedEnvs:
    """If `threaded`, all of a copy's calls run in a thread of its own, as many simulators require."""

    def __init__(self, name: str, threaded: bool = False) -> None:
        self._name, self.threaded = name, threaded
        self._copies: dict[int, Any] = {}
        self._threads: list[EnvThread] = []

    def open(self, build: Callable[[], Any]) -> Any:
        if self.threaded:
            self._threads.append(EnvThread())
        copy = self.call(len(self._copies), build)
        if (identity := id(getattr(copy, "unwrapped", copy))) in self._copies:
            raise BadInputError(f"{self._name} returns the same object twice; make a new one on each call")
        self._copies[identity] = copy
        return copy

    def call(self, index: int, function: Callable[[], Result]) -> Result:
        return self.call_all({index: function})[0]

    def call_all(self, calls: Mapping[int, Callable[[], Result]]) -> list[Result]:
        """By the copies' numbers: side by side if there are threads, and else in turn."""
        if self.threaded:
            calls = {index: self._threads[index].start(function) for index, function in calls.items()}
        results = []
        for function in calls.values():
            results.append(function())
            pulse()
        return results

    def close(self) -> None:
        """Goes on past an error, but not past an interrupt: where one copy hangs, each would be waited for in turn."""
        failures: list[BaseException] = []
        stalled = any(thread.interrupted for thread in self._threads)
        while self._copies:
            close = getattr(self._copies.popitem()[1], "close", lambda: None)
            try:
                stuck = stalled and self._threads[len(self._copies)].busy  # closing it from here may even free it
                close() if stuck else self.call(len(self._copies), close)
            except (Exception, SystemExit) as error:
                failures.append(error)
        while self._threads:
            self._threads.pop().end()
        if failures:
            raise failures[0]
