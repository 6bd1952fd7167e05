"""From a sweep file to its cells, and from those to trials."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hetnet.settings.config import Config, Layer, Settings, overlay, read_layer
from hetnet.settings.groups import OPERATIONAL
from hetnet.settings.yaml_files import PRESETS, find_file, read_mapping
from hetnet.storage.experiment import digest
from hetnet.system.errors import BadInputError
from hetnet_envs.support.errors import refuse_unknown

MAX_TRIALS = 5000
SWEEP_PRESETS = PRESETS / "sweeps"
_SET_BY_SWEEP = ("run_dir", "resume")


class Trial(NamedTuple):
    varied: Settings  # its values from `trials` and `grid`, as the file spells them
    config: Config
    title: str | None = None  # the user's label for its row
    tuning: Settings | None = None  # what a search has found for it, and at what cost

    @property
    def key(self) -> str:
        """A hash of its settings, whatever their order in the file. The name of the trial's folder ends with it."""
        varied = {name.replace("-", "_") for name in self.varied}
        left_out = {*OPERATIONAL} - varied
        asked = {name: value for name, value in self.config.given().items() if name not in left_out}
        return digest(asked)[:10]

    @property
    def label(self) -> str:
        return describe_settings(self.varied) or "base"

    @property
    def described(self) -> Settings:
        """What a report needs beyond its settings."""
        tuning = self.tuning and self.tuning | {"best": list(self.tuning["best"])}
        return {"label": self.title, "tuning": tuning}

    @property
    def words(self) -> str:
        """Its title or label, made safe for a file name."""
        return re.sub(r"[^\w.=]+", "_", self.title or self.label, flags=re.ASCII)[:100].strip("._") or "row"


class Cell(NamedTuple):
    """One combination of the grid, or one of the single trials: a row of the report."""

    varied: Settings
    settings: Settings
    seeds: list[Any]
    title: str | None
    space: Any  # its own search space, which replaces the sweep's

    def trial(self, seed: Any, changes: Settings | None = None) -> Trial:
        settings = overlay(self.settings, read_layer(changes or {}).settings)
        if reserved := [name for name in _SET_BY_SWEEP if settings.get(name) is not None]:
            raise BadInputError(f"{reserved[0]} is set by the sweep; give the sweep's folder with --run_dir")
        if seed == -1:
            raise BadInputError("seed is -1, but a sweep needs fixed seeds to know its trials again")
        return Trial(self.varied, Config(**settings | {"seed": seed}).with_class_defaults(), self.title)


def describe_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={as_text(value)}" for name, value in settings.items())


def as_text(value: Any) -> str:
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except TypeError:  # a tuple as a key, or a NumPy number
        return str(value)


def trials_of(cells: list[Cell]) -> list[Trial]:
    """Each cell for every seed, with no experiment twice."""
    trials: dict[str, Trial] = {}
    for cell in cells:
        with blamed_on(cell.varied):
            for trial in map(cell.trial, cell.seeds):
                trials.setdefault(trial.key, trial)
    return list(trials.values())


@contextmanager
def blamed_on(varied: Settings) -> Iterator[None]:
    """Names the trial in any BadInputError."""
    try:
        yield
    except BadInputError as error:
        raise BadInputError(f"in the trial {describe_settings(varied) or 'base'}: {error}") from None


def read_sweep(sweep: str | Path | Mapping[str, Any]) -> tuple[list[Cell], Any]:
    """The cells (every combination of `grid`, then each of `trials`, on top of `base`), and any `search` block.

    With `cross`, the cells are each of `trials` at every combination.
    """
    path = None if isinstance(sweep, Mapping) else find_file(sweep, SWEEP_PRESETS).resolve()
    content = read_mapping(path) if path else dict(sweep)  # type: ignore[arg-type]
    if path and not content:
        raise BadInputError(f"{path} is empty, but a sweep needs base, grid or trials")
    refuse_unknown(content, ("base", "grid", "trials", "cross", "seeds", "search", "label"), "sweep key")
    base, grid = (_mapping(content.get(name), name) for name in ("base", "grid"))
    axes = {name: _values(values, f"grid's {name}") for name, values in grid.items()}
    singles = [_mapping(single, "each of trials") for single in _values(content.get("trials") or [], "trials", True)]
    seeds = _values(content.get("seeds", base.get("seed", 0)), "seeds")
    if not isinstance(cross := content.get("cross", False), bool):
        raise BadInputError(f"cross is {cross!r}, but must be true or false")
    for name in [name for single in singles for name in single if cross and name in axes]:
        raise BadInputError(f"{name} is in both grid and trials, which cross combines; keep it in one")
    combinations = math.prod(map(len, axes.values())) if axes or not singles else 0
    cross = bool(cross and axes and singles)
    if (count := (combinations * len(singles) if cross else combinations + len(singles)) * len(seeds)) > MAX_TRIALS:
        raise BadInputError(f"the sweep has {count:,} trials, but the limit is {MAX_TRIALS:,}")
    products = itertools.product(*axes.values()) if combinations else ()
    combined = [dict(zip(axes, values, strict=True)) for values in products]

    def split(settings: Settings) -> tuple[Layer, Layer]:
        """The layer of the file or preset that `config` names, and the layer of the other settings."""
        parents = (path,) if path else ()
        preset = {name: value for name, value in settings.items() if name == "config"}
        rest = {name: value for name, value in settings.items() if name != "config"}
        return read_layer(preset, parents), read_layer(rest, parents)

    base_preset, shared = split(base)
    cells = []
    for row in [point | single for point in combined for single in singles] if cross else [*combined, *singles]:
        varied = {name: value for name, value in row.items() if name not in ("label", "space")}
        with blamed_on(varied):
            if "seed" in varied and "seeds" in content:
                raise BadInputError("seed is given here and in seeds; keep one")
            if "space" in row and "search" not in content:
                raise BadInputError("it has a space, but the sweep has no search")
            # A preset lies under base, as --config lies under flags; a trial's own replaces base's.
            preset, stated = split(varied)
            given = (
                (preset if "config" in varied else base_preset)
                .under(shared)
                .under(stated)
                .with_class_defaults()
                .settings
            )
            title = _title(row.get("label", content.get("label")), base | varied, given)
        own_seeds = [varied.pop("seed")] if "seed" in varied else seeds
        cells.append(Cell(varied, {"nprocesses": 1} | given, own_seeds, title, row.get("space")))
    return cells, (content["search"] or {}) if "search" in content else None


def _title(label: Any, spelled: Settings, given: Settings) -> str | None:
    """`{model}` in a label stands for that row's value. Any other braces are text."""
    if label is None:
        return None
    if isinstance(label, Mapping | list):
        raise BadInputError(f"label is {label!r}, but must be text; put quotes around one that starts with a bracket")
    config = Config(**given)
    groups = ("env_args", "model_args", "algo_args")
    options = {f"{group}.{key}": value for group in groups for key, value in given.get(group, {}).items()}
    values = config.all_env_args() | config.model_dump() | options | spelled
    return re.sub(r"\{([\w.]+)\}", lambda found: as_text(values.get(found[1], found[0])), as_text(label))


def _mapping(value: Any, what: str) -> Settings:
    if value is not None and not isinstance(value, Mapping):
        raise BadInputError(f"{what} is {value!r}, but must hold `name: value` pairs")
    return {str(name): item for name, item in (value or {}).items()}


def _values(value: Any, what: str, may_be_empty: bool = False) -> list[Any]:
    """One value stands for a list of one."""
    values = list(value) if isinstance(value, list | tuple | range) else [value]
    if not (values or may_be_empty):
        raise BadInputError(f"{what} is empty, but must list at least one value, as in [a, b]")
    return values
