"""The forms of `--curriculum`, `--schedule`, `--opponents`, and the settings that name a script."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

from hetnet_envs.support.importing import import_path

RANDOM, SELF_PLAY = "random", "self_play"
SCRIPTED = ("baseline", "imitate", "action_filter")  # the settings that may name a script
NONE = "none"  # as such a setting, it clears an earlier one


def checked_curriculum(given: Any) -> Any:
    """Each option as one number, or as the text `START:END`."""
    if not isinstance(given, dict):
        return {} if given is None else given
    checked = {}
    for name, value in given.items():
        text = ":".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip()
        try:
            usable = all(map(math.isfinite, stops_of(text)))
        except ValueError:
            usable = False
        if not usable:
            raise ValueError(f"{name} must be START:END, with any stops between them, or one number")
        checked[name] = text if ":" in text else int(text) if _is_whole(text) else float(text)
    return checked


def stops_of(course: object) -> list[float]:
    return [float(stop) for stop in str(course).split(":")]


def _is_whole(stop: str) -> bool:
    return re.fullmatch(r"\s*[-+]?\d+(_\d+)*\s*", stop) is not None


def in_whole_numbers(course: object) -> bool:
    """Whether the stops are whole numbers, as in 2:6. Stops of only 0 and 1 describe a fraction, so they are not."""
    return isinstance(course, str) and all(map(_is_whole, course.split(":"))) and not {*stops_of(course)} <= {0, 1}


def in_fractions(curriculum: Mapping[str, Any]) -> dict[str, Any]:
    """The curriculum with whole-number stops rewritten as fractions: 2.0:6.0 for 2:6."""
    whole = {name: course for name, course in curriculum.items() if in_whole_numbers(course)}
    return dict(curriculum) | {name: ":".join(map(str, stops_of(course))) for name, course in whole.items()}


def interpolate(stops: Sequence[float], progress: float) -> float:
    """The stops lie evenly over progress from 0 to 1, with straight lines between them."""
    index, share = divmod(min(progress, 1.0) * (len(stops) - 1), 1)
    start, end = [*stops, stops[-1]][int(index) : int(index) + 2]
    return start + share * (end - start)


def curriculum_at(curriculum: Mapping[str, str | float], progress: float, fractions: bool = False) -> dict[str, float]:
    """Each name's value. Stops that are whole numbers give whole numbers, unless `fractions` is set."""
    values = {}
    for name, course in curriculum.items():
        value = interpolate(stops_of(course), progress) if isinstance(course, str) else course
        values[name] = round(value) if in_whole_numbers(course) and not fractions else value
    return values


def is_script(player: str) -> bool:
    return re.fullmatch(r"[\w.<>]+:([\w.]+|[\w.]*<.*)", player, re.DOTALL) is not None


def _script_path(script: object) -> str:
    """An object is marked as one, since importing its class would lose its arguments."""
    return import_path(script) + ("" if isinstance(script, type | FunctionType | partial) else "<instance>")


def player_name(player: object) -> str:
    """How a run records who plays a side. A path is made absolute, since an environment may change the folder."""
    if callable(player):
        return _script_path(player)
    if (type(player) not in (str, int) and not isinstance(player, Path)) or player == "":  # YAML reads 2026 as a number
        raise ValueError(f"must give each side {RANDOM}, {SELF_PLAY}, module:function, or a run folder")
    name = str(player)
    return name if name in (RANDOM, SELF_PLAY) or is_script(name) else str(Path(name).expanduser().absolute())


def script_name(script: object) -> str | None:
    """How a run records a controller or an action filter."""
    if script in (None, NONE):
        return None
    if callable(script):
        return _script_path(script)
    if not is_script(str(script)):
        raise ValueError(f"must be module:function, module:Class or {NONE}")
    return str(script)


def teacher_name(teacher: object) -> str | None:
    """How a run records what it imitates: a script, an absolute path, or the id of a Minari dataset."""
    if teacher in (None, NONE) or callable(teacher) or is_script(str(teacher)):
        return script_name(teacher)
    if not isinstance(teacher, str | Path) or teacher == "":
        raise ValueError("must be module:function, a .npz file from evaluate --dump, or a Minari dataset")
    path = Path(teacher).expanduser()
    return str(path.absolute()) if path.exists() else str(teacher)
