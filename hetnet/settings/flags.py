"""The command line, made from the settings' declarations."""

import argparse
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

from hetnet.settings import reference
from hetnet.settings.defaults import tuned_defaults
from hetnet.settings.groups import GROUPS, ChannelSettings, PlaySettings, TaskSettings
from hetnet.settings.yaml_files import PRESETS, parse_value
from hetnet.system.errors import BadInputError
from hetnet_envs.support.errors import suggest
from hetnet_envs.tasks import TASK_OPTIONS

LOADING = (
    "model",
    "encoder",
    "algo",
    "action_filter",
    "best",
    "trust_code",
)  # the flags that are arguments of `load_policy`


class Parser(argparse.ArgumentParser):
    """Takes `-` or `_` in a flag, and reports bad input in one line."""

    def __init__(self, command: str, description: str | None, usage: str | None = None) -> None:
        super().__init__(f"hetnet {command}", usage, description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise BadInputError(message)

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        flags = self._option_string_actions
        spelled = [re.sub(r"(?<=^--)[\w-]+", lambda name: name[0].replace("-", "_"), word) for word in words]
        for flag in (word.partition("=")[0] for word in spelled if word.startswith("--")):
            if flag not in flags:
                raise BadInputError(f"unknown flag {flag}{suggest(flag, flags) or '; see --help'}")
        return self.parse_intermixed_args(spelled)


class _Pairs(argparse.Action):
    """Collects `key=value` words over any number of uses of a flag. `--comm_range` also takes one bare value."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, words: Any, option: str | None = None) -> None:
        if self.dest == "comm_range" and len(words) == 1 and "=" not in words[0]:
            setattr(namespace, self.dest, parse_value(words[0]))
            return
        earlier = getattr(namespace, self.dest, None)
        pairs = dict(earlier) if isinstance(earlier, dict) else {}
        for word in words:
            key, equals, value = word.partition("=")
            if not equals or key in pairs:
                raise BadInputError(f"{self.dest} has {word!r}, but takes key=value pairs, each key once")
            pairs[key] = parse_value(value)
        setattr(namespace, self.dest, pairs)


def choices_of(field: FieldInfo) -> tuple[str, ...]:
    kinds = (field.annotation, *get_args(field.annotation))
    return next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), ())


def add_setting(group: Any, name: str, field: FieldInfo, help: str | None = None) -> Any:
    """A flag whose value is left for `Config` to check, and is absent unless it is given."""
    shape: dict[str, Any] = {"type": parse_value, "metavar": "|".join(choices_of(field)) or "N"}
    if field.annotation is bool:
        shape |= {"nargs": "?", "const": True, "metavar": "false"}
    elif "dict" in str(field.annotation):
        may_be_cleared = name in (*PlaySettings.model_fields, "sides", "schedule")
        shape = {"nargs": "*" if may_be_cleared else "+", "action": _Pairs, "metavar": "KEY=VALUE"}
    elif field.annotation == list[str]:
        shape = {"nargs": "*", "metavar": "NAME"}
    elif field.annotation in (str, str | None):
        shape = {"metavar": "NAME"}
    default = tuned_defaults({}).get(name, field.default)
    shown = "" if default in (None, {}, []) or default is False else f" [{default}]"
    help = help or f"{field.description}{shown}"
    return group.add_argument(f"--{name}", default=argparse.SUPPRESS, help=help, **shape)


def add_task_options(parser: Parser) -> None:
    group = parser.add_argument_group("Options of the built-in tasks (--dim 5 is short for --env_args dim=5)")
    for name in sorted({name for task in TASK_OPTIONS.values() for name in task.model_fields}, key=str.lower):
        fields = {task: kind.model_fields[name] for task, kind in TASK_OPTIONS.items() if name in kind.model_fields}
        first, *others = fields.values()
        if any(choices_of(other) != choices_of(first) for other in others):
            helps = [f"{'|'.join(choices_of(field))}: {field.description} ({task})" for task, field in fields.items()]
            add_setting(group, name, first, "; ".join(helps)).metavar = "NAME"
        else:
            add_setting(group, name, first, f"{first.description} ({', '.join(fields)})")


def add_settings(parser: Parser, title: str | None, fields: Iterable[tuple[str, FieldInfo]]) -> None:
    group = parser.add_argument_group(title)
    for name, field in fields:
        add_setting(group, name, field)


def training_parser(description: str | None) -> Parser:
    parser = Parser("train", description, "%(prog)s [--config PRESET_OR_FILE] [--setting value ...]")
    presets = ", ".join(sorted(path.stem for path in PRESETS.glob("*.yaml")))
    parser.add_argument("--config", default=argparse.SUPPRESS, help=f"a YAML file, or a preset: {presets}")
    for declared in GROUPS:
        add_settings(parser, declared.__doc__, declared.model_fields.items())
    add_task_options(parser)
    parser.epilog = (
        "Defaults in brackets are those of PPO on the built-in tasks. These flags of the reference programs work too: "
        + ", ".join(f"--{name}" for name in reference.TRANSLATED)
    )
    for name in (*reference.TRANSLATED, *reference.REFUSED):
        hidden = argparse.SUPPRESS
        parser.add_argument(f"--{name}", type=parse_value, nargs="?", const=True, default=hidden, help=hidden)
    return parser


def add_saved_run_flags(parser: Parser, **other_settings: Any) -> None:
    """Add the flags that say how to load a run, and the settings that may differ from its training."""
    parser.add_argument("--best", action="store_true", help="take the run folder's best checkpoint")
    parser.add_argument("--model", metavar="MODULE:CLASS", help="the run's own model class, to import it")
    parser.add_argument("--encoder", metavar="MODULE:CLASS", help="the run's own encoder class, to import it")
    parser.add_argument("--algo", metavar="MODULE:CLASS", help="the run's own algorithm, if it has its own heads")
    parser.add_argument("--trust_code", action="store_true", help="import the factory and classes that the run names")
    changeable = {**TaskSettings.model_fields, **PlaySettings.model_fields, **ChannelSettings.model_fields}
    del changeable["pool_size"]
    add_settings(parser, "What may differ from training", (changeable | other_settings).items())
    add_task_options(parser)


def take_loading(given: dict[str, Any]) -> dict[str, Any]:
    """Moves the arguments of `load_policy` out of the parsed flags."""
    return {name: given.pop(name, None) for name in LOADING}
