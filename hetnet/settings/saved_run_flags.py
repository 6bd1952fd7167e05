"""The flags that the commands on a saved run share."""

from typing import Any

from hetnet.settings.flags import Parser, add_settings, add_task_options
from hetnet.settings.groups import ChannelSettings, PlaySettings, TaskSettings

LOADING = ("model", "encoder", "algo", "best", "trust_code")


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
    return {name: given.pop(name) for name in LOADING}
