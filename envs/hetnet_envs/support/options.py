"""Options that a person typed, for a factory or class whose parameters say what the words were meant as."""

import inspect
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

TRUTH_WORDS = {"yes": True, "on": True, "no": False, "off": False}


def as_declared(
    function: Callable[..., Any], options: Mapping[str, Any], unsaid_are_flags: bool = False
) -> dict[str, Any]:
    """`no` and `007` stay text, unless the parameter's default or annotation is a bool or a number.

    Packages such as PettingZoo and VMAS hide their parameters behind `**kwargs`. For them, set `unsaid_are_flags`.
    """
    parameters: Mapping[str, inspect.Parameter] = {}
    with suppress(ValueError, TypeError):
        parameters = inspect.signature(function).parameters
    typed = dict(options)
    for name, value in options.items():
        if not isinstance(value, str):
            continue
        parameter = parameters.get(name)
        kinds = () if parameter is None else (type(parameter.default), parameter.annotation)
        names = {getattr(kind, "__name__", str(kind)) for kind in kinds}
        if "bool" in names or (unsaid_are_flags and parameter is None):
            typed[name] = TRUTH_WORDS.get(value.lower(), value)
        elif names & {"int", "float"} and value.isdecimal():
            typed[name] = int(value)
        elif value.lower() in TRUTH_WORDS and "str" not in names:
            _warn_of_text(name, value)
    return typed


@cache
def _warn_of_text(name: str, word: str) -> None:
    logging.getLogger("hetnet").warning("warning: the option %s is the text %r, not true or false", name, word)
