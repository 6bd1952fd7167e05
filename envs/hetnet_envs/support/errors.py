"""Errors that are shown to people as one line, and the wording that they share."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo


class BadInputError(ValueError):
    """A setting, file or environment that cannot be used. The commands exit with status 2."""


class EnvironmentFault(RuntimeError):
    """An environment gave something that contradicts its own spaces."""


def suggest(word: object, known: Iterable[str]) -> str:
    """The tail of an error message that names the nearest known word, if one is near."""
    nearest = difflib.get_close_matches(str(word), list(known), n=1)
    return f"; did you mean {nearest[0]}?" if nearest else ""


def refuse_unknown(given: Iterable[object], known: Iterable[str], what: str) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            raise BadInputError(f"unknown {what} {name!r}{suggest(name, known) or _listing(known)}")


def _listing(known: list[str]) -> str:
    return f"; the choices are {', '.join(known)}" if 0 < len(known) <= 16 else ""


def allowed_range(field: FieldInfo) -> str:
    words = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
    return " and ".join(
        f"{word} {getattr(limit, key):,}"
        for key, word in words.items()
        for limit in field.metadata
        if hasattr(limit, key)
    )


def explain(error: ValidationError, model: type[BaseModel], given: Mapping[str, Any]) -> BadInputError:
    """One line with the setting, its value and what is allowed."""
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ")
    if not first["loc"]:
        return BadInputError(reason)
    name = str(first["loc"][0])
    if limits := allowed_range(model.model_fields[name]):
        whole = "int" in str(model.model_fields[name].annotation)
        reason = f"must be a {'whole ' if whole else ''}number, {limits}"
    return BadInputError(f"{name} is {given.get(name)!r}, but {reason.replace('Input should', 'must')}")
