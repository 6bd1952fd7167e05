"""Finding the metric that `--best_metric` or a search names, and refusing a name that no run would have."""

import re
from collections.abc import Collection

from hetnet.settings.config import Config
from hetnet.settings.plugins import users_own
from hetnet.storage.board import SECTIONS, tagged
from hetnet.storage.folder import Line
from hetnet.system.errors import BadInputError
from hetnet_envs.support.errors import suggest
from hetnet_envs.team import Team

_EVALUATED = ("train/", "communication/")  # the sections whose metrics an evaluation has too
_OF_A_SIDE = ("success_rate", "team_return", "agent_return")
_ERRORS = ("team_return_sem", "agent_return_sem")
_OF_EPISODES = ("episodes", "episode_steps", "cars_delivered", "rescues", *SECTIONS["communication"], *_OF_A_SIDE)
_OF_BUILT_IN_PARTS = {
    "loss": ("choice_loss", "actor_loss", "saturation", "temperature_loss"),
    "figures": ("q_value", "td_error", "epsilon", "temperature", "replay_fill", "neighbours_heeded"),
}


def find_tag(line: Line, name: str, evaluates: bool) -> str:
    """The TensorBoard tag that is or ends in `name`. A run that `evaluates` gets the evaluation's, if it has one.

    The line may have no value there. Raises `KeyError` if the run has no such metric.
    """
    metrics = tagged(line)
    if name in metrics or (name.startswith("eval/") and evaluates and "eval" not in line):
        return name
    for tag in metrics:
        if tag.endswith(f"/{name}"):
            return f"eval/{tag.partition('/')[2]}" if evaluates and tag.startswith(_EVALUATED) else tag
    raise KeyError(name)


def find_metric(line: Line, name: str) -> float | None:
    """The value of that metric in the line: the training one, if the line has an evaluation's too."""
    return tagged(line).get(find_tag(line, name, evaluates=False))


def require_metric(name: str, config: Config, team: Team | None, sources: Collection[bytes]) -> None:
    """A user's class or callback may log any name, so there only a near miss of a name in its `sources` is refused.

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
    infos = [f"{kind}/{name}" for name in config.info_metrics for kind in ("info", "info_sem")]
    sides = team.sides if team else config.sides
    played = [*_OF_EPISODES, *(f"{name}_sem" for name in _OF_EPISODES), *infos]
    played += [f"sides/{side}/{name}" for side in sides for name in (*_OF_A_SIDE, *_ERRORS, *infos)]
    scalars = [f"scalars/{name}" for name in (*config.schedule, *config.curriculum)]
    played += [f"class_return/{kind.name}" for kind in (team.classes if team else ())]
    sections = [*SECTIONS.items(), *_OF_BUILT_IN_PARTS.items()]
    logged = [f"{section}/{name}" for section, names in sections for name in names]
    return [*(f"{section}/{name}" for section in ("train", "eval") for name in played), *logged, *scalars]
