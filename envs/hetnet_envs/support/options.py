"""Converting options that were typed as text to the types that a factory or class declares."""

import inspect
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import TypeAdapter

TRUTH_WORDS = {"yes": True, "on": True, "no": False, "off": False}


def as_declared(
    function: Callable[..., Any], options: Mapping[str, Any], unsaid_are_flags: bool = False
) -> dict[str, Any]:
    """`options`, with text converted where the parameter's annotation or default is a bool or a number.

    Elsewhere `no` and `007` stay text. Packages such as PettingZoo and VMAS hide their parameters behind `**kwargs`.
    For them, set `unsaid_are_flags`, which reads `TRUTH_WORDS` as bools where no parameter is declared.
    """
    parameters: Mapping[str, inspect.Parameter] = {}
    with suppress(ValueError, TypeError):
        parameters = inspect.signature(function).parameters
    typed = dict(options)
    for name, value in options.items():
        if not isinstance(value, str):
            continue
        parameter = parameters.get(name)
        if parameter is None and unsaid_are_flags:
            typed[name] = TRUTH_WORDS.get(value.lower(), value)
            continue
        declared_types = [] if parameter is None else [parameter.annotation, type(parameter.default)]
        typed[name] = _parse(value, declared_types)
        expects_text = str in declared_types or "str" in declared_types
        if isinstance(typed[name], str) and value.lower() in TRUTH_WORDS and not expects_text:
            _warn_of_text(name, value)
    return typed


def _parse(text: str, declared_types: list[Any]) -> Any:
    """The bool or number that the first suitable type makes of `text`, or else `text` itself."""
    for declared in declared_types:
        with suppress(Exception):  # the text may not fit, and a user's annotation may be anything
            value = TypeAdapter(declared).validate_python(text)
            if type(value) in (bool, int, float):
                return value
    return text


@cache
def _warn_of_text(name: str, word: str) -> None:
    logging.getLogger("hetnet").warning("warning: the option %s is the text %r, not true or false", name, word)
