"""A sweep's `search:` block, checked. Nothing here needs Optuna."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from hetnet.experiments.grid import MAX_TRIALS, Cell, Trial, blamed_on
from hetnet.settings.best_metric import BestMetric, parse_best_metric
from hetnet.settings.config import Config, Settings, read_layer
from hetnet.settings.plugins import users_own
from hetnet.settings.schedules import Clock, changing_scalars
from hetnet.storage.board import SECTIONS
from hetnet.system.errors import BadInputError
from hetnet_envs.support.errors import refuse_unknown, suggest
from hetnet_envs.team import Team

FIRST_SEED = 10**6  # tuning trial n has the seed FIRST_SEED + n
_BUDGET = ("seed", "total_steps", "num_epochs", "max_minutes")
_OWN_ROWS = ("algo", "config")
_OF_A_SIDE = ("success_rate", "team_return", "agent_return")
_ERRORS = ("team_return_sem", "agent_return_sem")
_OF_EPISODES = ("episodes", "episode_steps", "cars_delivered", "rescues", *SECTIONS["communication"], *_OF_A_SIDE)
_OF_BUILT_IN_PARTS = {
    "loss": ("choice_loss", "actor_loss", "saturation", "temperature_loss"),
    "figures": ("q_value", "td_error", "epsilon", "temperature", "replay_fill", "neighbours_heeded"),
}


class Range(NamedTuple):
    low: float
    high: float
    log: bool
    whole: bool


Dimension = Range | list[Any]


class Search(NamedTuple):
    """The search for one cell of the sweep."""

    cell: Cell
    trials: int
    space: dict[str, Dimension]
    metric: BestMetric
    base: Settings  # of the tuning trials alone
    prune: bool

    def probes(self) -> list[Trial]:
        """Trials to check beforehand: the base, and the ends of each option that only the user's code can refuse."""
        dotted = {name: dimension for name, dimension in self.space.items() if "." in name}
        points = [{name: value} for name, dimension in dotted.items() for value in _ends(dimension)]
        points += [{}] if self.base else []
        return [self.cell.trial(FIRST_SEED, self.base | point) for point in points]


def read_searches(block: Any, cells: list[Cell]) -> list[Search]:
    if not isinstance(block, Mapping):
        raise BadInputError(f"search is {block!r}, but must hold trials and space")
    refuse_unknown(block, ("trials", "space", "metric", "base", "prune"), "key of search")
    trials, base, prune = block.get("trials"), block.get("base") or {}, block.get("prune", True)
    if type(trials) is not int or not 1 <= trials * len(cells) <= MAX_TRIALS:
        most = MAX_TRIALS // len(cells)
        raise BadInputError(f"search has trials: {trials!r}, but needs a whole number from 1 to {most:,}")
    if not isinstance(base, Mapping) or not isinstance(prune, bool):
        raise BadInputError("in search, base must hold `name: value` pairs, and prune must be true or false")
    for name in base.keys() & _OWN_ROWS:
        raise BadInputError(f"the search's base has {name}, but tuning must be of what the final runs are")
    searches = []
    for cell in cells:
        with blamed_on(cell.varied):
            config = cell.trial(FIRST_SEED, dict(base)).config
            for seed in (cell.trial(seed).config.seed for seed in cell.seeds):
                if FIRST_SEED <= seed < FIRST_SEED + MAX_TRIALS:
                    raise BadInputError(f"the seed {seed} is one of the search's, but the final runs need fresh ones")
            space = _read_space(block.get("space") if cell.space is None else cell.space, cell, base)
            try:
                metric = parse_best_metric(str(block.get("metric") or config.best_metric))
            except ValueError as error:
                raise BadInputError(f"the search's metric {error}") from None
        searches.append(Search(cell, trials, space, metric, dict(base), prune))
    return searches


def value_in(config: Config, name: str) -> Any:
    """The value of a setting, an option of the task, or a dotted name. None if it is not set."""
    [(setting, given)] = read_layer({name: 0}).settings.items()
    if not isinstance(given, dict):
        return getattr(config, setting)
    return (config.all_env_args() if setting == "env_args" else getattr(config, setting)).get(next(iter(given)))


def _read_space(given: Any, cell: Cell, base: Mapping[str, Any]) -> dict[str, Dimension]:
    if not (isinstance(given, Mapping) and given):
        raise BadInputError("the search needs a space, as in `space: {lrate: {low: 1e-4, high: 1e-2, log: true}}`")
    space = {}
    for name, form in ((str(name), form) for name, form in given.items()):
        if name.replace("-", "_") in _BUDGET:
            raise BadInputError(
                f"the search's space has {name}, but that would give its trials unlike budgets or seeds"
            )
        if name in _OWN_ROWS:
            raise BadInputError(f"{name} brings defaults of its own, so list it in the grid and not in the search")
        if name in cell.varied or name in base:
            where = "set for this row" if name in cell.varied else "in its base"
            raise BadInputError(f"{name} is both searched and {where}")
        try:
            space[name] = dimension = _read_dimension(name, form, cell)
            if len({cell.trial(FIRST_SEED, {**base, name: end}).config.total_steps for end in _ends(dimension)}) > 1:
                raise BadInputError("with num_epochs, it would give the trials unlike budgets; set total_steps")
        except BadInputError as error:
            raise BadInputError(f"in the search's space for {name}: {error}") from None
    return space


def _read_dimension(name: str, form: Any, cell: Cell) -> Dimension:
    if isinstance(form, list | tuple) and form:
        return list(form)
    if not isinstance(form, Mapping):
        raise BadInputError(f"it is {form!r}, but must be a list of choices, or {{low: ..., high: ...}}")
    refuse_unknown(form, ("low", "high", "log"), "key of a range")
    low, high, log = form.get("low"), form.get("high"), form.get("log", False)
    if not (_is_number(low) and _is_number(high) and isinstance(log, bool)):
        raise BadInputError("low and high must be numbers, and log true or false")
    assert low is not None and high is not None
    if low >= high:
        raise BadInputError(f"low is {low}, but must be below high, which is {high}")
    if log and low <= 0:
        raise BadInputError(f"low is {low}, but a log scale cannot reach or pass through zero")
    # The setting's own type decides, so that `gamma: {low: 0, high: 1}` is not a choice of two.
    resolved = [value_in(cell.trial(FIRST_SEED, {name: bound}).config, name) for bound in (low, high)]
    return Range(low, high, log, whole=all(type(bound) is int for bound in resolved))


def _ends(dimension: Dimension) -> list[Any]:
    """Every choice, or a range's bounds."""
    return dimension if isinstance(dimension, list) else [dimension.low, dimension.high]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < math.inf


def require_metric(name: str, config: Config, team: Team | None, sources: Collection[bytes]) -> None:
    """Refuse a metric that no trial would have.

    A user's class or callback may log any name, so there only a near miss of a name in its `sources` is refused.
    `team` is None where making it would run the user's code.
    """
    tags = _tags(config, team)
    if any(f"/{tag}".endswith(f"/{re.sub(r'/worker_[0-9]+$', '', name)}") for tag in tags):
        return
    quoted = {word.decode() for source in sources for word in re.findall(rb"""["']([\w./-]+)["']""", source)}
    last = name.rpartition("/")[2]
    known = {tag.rpartition("/")[2] for tag in tags}
    hint = suggest(last, known | quoted)
    may_be_logged = users_own(config) and (last in quoted or not hint)
    may_be_counted = last in quoted and any(b"count_names" in source for source in sources)
    names_the_team = "class_return/" in name or ("sides/" in name and last in known and not config.sides)
    if team is None and "info/" not in name and (may_be_logged or may_be_counted or names_the_team):
        return
    if last in known | quoted or not hint:
        hint = f"; they have {', '.join(sorted(metric for metric in known if not metric.endswith('_sem')))}"
    raise BadInputError(f"the search's metric is {name}, but no trial would have it{hint}")


def _tags(config: Config, team: Team | None) -> list[str]:
    infos = [f"{kind}/{name}" for name in config.reductions for kind in ("info", "info_sem")]
    sides = team.sides if team else config.sides
    played = [*_OF_EPISODES, *(f"{name}_sem" for name in _OF_EPISODES), *infos]
    played += [f"sides/{side}/{name}" for side in sides for name in (*_OF_A_SIDE, *_ERRORS, *infos)]
    scalars = [f"scalars/{name}" for name in changing_scalars(config, Clock(0, 0.0))]
    played += [f"class_return/{kind.name}" for kind in (team.classes if team else ())]
    sections = [*SECTIONS.items(), *_OF_BUILT_IN_PARTS.items()]
    logged = [f"{section}/{name}" for section, names in sections for name in names]
    return [*(f"{section}/{name}" for section in ("train", "eval") for name in played), *logged, *scalars]
