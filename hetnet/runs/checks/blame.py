"""Naming the user's class, and the line of it, behind a fault."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hetnet.runs.assembly import Plugins
from hetnet.settings.config import Config
from hetnet.settings.plugins import KINDS, users_own
from hetnet.system.errors import BadInputError
from hetnet_envs.support.errors import EnvironmentFault


class Fault(Exception):
    """A fault of a user's class. `blaming` puts the class's name in front of the message."""


@contextmanager
def blaming(config: Config, plugins: Plugins, doing: str, suspect: type | None = None) -> Iterator[None]:
    """Turn an exception into one line that names the user's class, and the line of theirs where it arose."""
    classes = [*(getattr(plugins, setting) for setting in users_own(config) if setting in KINDS), *plugins.reward_terms]
    culprit = suspect.__name__ if suspect else " or ".join(kind.__name__ for kind in classes)
    try:
        yield
    except (BadInputError, EnvironmentFault):
        raise
    except Fault as fault:
        raise BadInputError(f"{culprit} {fault}") from None
    except Exception as error:
        if not classes:
            raise
        place = ""
        for frame, line in traceback.walk_tb(error.__traceback__):
            owner = frame.f_locals.get("self")
            if type(owner) in classes and frame.f_globals["__name__"] == type(owner).__module__:
                culprit = type(owner).__name__
                place = f" in {frame.f_code.co_name} ({Path(frame.f_code.co_filename).name}, line {line})"
        raise BadInputError(f"{culprit} {doing}{place}: {type(error).__name__}: {error}") from error
