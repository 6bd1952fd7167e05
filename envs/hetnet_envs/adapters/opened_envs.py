"""The environments that a factory has made: where their calls run, and closing them all even after an error."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from hetnet_envs.adapters.env_thread import EnvThread
from hetnet_envs.support.errors import BadInputError
from hetnet_envs.support.pulse import pulse

Result = TypeVar("Result")


class OpenedEnvs:
    """If `threaded`, each environment has one thread for all its calls, as many simulators require."""

    def __init__(self, name: str, threaded: bool = False) -> None:
        self._name, self.threaded = name, threaded
        self._envs: dict[int, Any] = {}  # by id()
        self._threads: list[EnvThread] = []

    def open(self, build: Callable[[], Any]) -> Any:
        if self.threaded:
            self._threads.append(EnvThread())
        env = self.call(len(self._envs), build)
        if (identity := id(getattr(env, "unwrapped", env))) in self._envs:
            raise BadInputError(f"{self._name} returns the same object twice; make a new one on each call")
        self._envs[identity] = env
        return env

    def call(self, index: int, function: Callable[[], Result]) -> Result:
        return self.call_all({index: function})[0]

    def call_all(self, calls: Mapping[int, Callable[[], Result]]) -> list[Result]:
        """Run one call for each environment index: concurrently if there are threads, and else one after another."""
        if self.threaded:
            calls = {index: self._threads[index].start(function) for index, function in calls.items()}
        results = []
        for function in calls.values():
            results.append(function())
            pulse()
        return results

    def close(self) -> None:
        """Carries on after an error. An interrupt stops it, or it would wait for each hung environment in turn."""
        failures: list[BaseException] = []
        stalled = any(thread.interrupted for thread in self._threads)
        while self._envs:
            close = getattr(self._envs.popitem()[1], "close", lambda: None)
            index = len(self._envs)
            try:
                if stalled and self._threads[index].busy:
                    close()  # its own thread is stuck, and closing it from here may even free that
                else:
                    self.call(index, close)
            except (Exception, SystemExit) as error:
                failures.append(error)
        while self._threads:
            self._threads.pop().end()
        if failures:
            raise failures[0]
