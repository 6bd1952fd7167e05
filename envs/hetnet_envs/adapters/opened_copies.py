"""The copies that a factory has made, so that each is closed whatever goes wrong."""

from typing import Any

from hetnet_envs.support.errors import BadInputError
from hetnet_envs.support.pulse import pulse


class OpenedCopies:
    def __init__(self, name: str) -> None:
        self._name = name
        self._copies: dict[int, Any] = {}

    def add(self, copy: Any) -> Any:
        if (identity := id(getattr(copy, "unwrapped", copy))) in self._copies:
            raise BadInputError(f"{self._name} returns the same object twice; make a new one on each call")
        self._copies[identity] = copy
        pulse()
        return copy

    def close(self) -> None:
        """Goes on past an error, but not past an interrupt: where one copy hangs, each would be waited for in turn."""
        failures: list[BaseException] = []
        while self._copies:
            copy = self._copies.popitem()[1]
            try:
                getattr(copy, "close", lambda: None)()
            except (Exception, SystemExit) as error:
                failures.append(error)
            pulse()
        if failures:
            raise failures[0]
