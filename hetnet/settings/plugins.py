"""The parts that a setting names: a built-in one by its name, or a user's as `module:Class`.

Classes are named and not imported, so that `--help` can list them without loading torch.
"""

import inspect
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, NamedTuple, TypeVar

from hetnet.system.errors import BadInputError, warn
from hetnet_envs.support.importing import import_object, import_path, is_vmas_scenario
from hetnet_envs.support.options import as_declared

Part = TypeVar("Part")


class Kind(NamedTuple):
    package: str
    base: str  # `module:Class` in that package, like the built-in ones
    built_in: Mapping[str, str]


KINDS = {
    "model": Kind(
        "hetnet.communication.methods",
        "method:Method",
        {
            "hetnet": "hetnet:HetNet",
            "commnet": "commnet:CommNet",
            "ic3net": "ic3net:IC3Net",
            "tarmac": "tarmac:TarMAC",
            "magic": "magic:MAGIC",
            "independent": "independent:Independent",
        },
    ),
    "algo": Kind(
        "hetnet.algorithms",
        "algorithm:Algorithm",
        {
            "ppo": "ppo:PPO",
            "a2c": "a2c:A2C",
            "mappo": "ppo:MAPPO",
            "ippo": "ppo:IPPO",
            "happo": "happo:HAPPO",
            "iql": "iql:IQL",
            "vdn": "vdn:VDN",
            "qmix": "qmix:QMIX",
            "masac": "masac:MASAC",
            "isac": "masac:ISAC",
            "maddpg": "maddpg:MADDPG",
            "iddpg": "maddpg:IDDPG",
        },
    ),
    "critic": Kind(
        "hetnet.networks.critics",
        "critic:Critic",
        {
            "per_agent": "per_class:PerAgentCritic",
            "per_class": "per_class:PerClassCritic",
            "centralized": "centralized:CentralizedCritic",
            "separate": "separate:SeparateCritic",
            "joint": "joint:JointCritic",
            "global": "global_critic:GlobalCritic",
            "local": "local:LocalCritic",
        },
    ),
    "encoder": Kind("hetnet.networks", "encoders:Encoder", {"default": "encoders:DefaultEncoder"}),
}
# The settings that take a list of classes.
LISTED = {
    "reward_terms": Kind("hetnet.rollouts", "reward_terms:RewardTerm", {}),
    "callbacks": Kind("hetnet.runs", "callbacks:Callback", {}),
}


def choices(setting: str) -> str:
    return f"{', '.join(KINDS[setting].built_in)}, or module:Class"


def name_of(setting: str, given: object) -> str:
    """The name under which a run saves a class or a factory that it was given for that setting."""
    if isinstance(given, str):
        return given
    if is_vmas_scenario(given):  # by that prefix it gets VMAS's defaults
        return f"vmas/{import_path(given)}"
    path, kind = import_path(given), KINDS.get(setting)
    built_in = {f"{kind.package}.{home}": name for name, home in kind.built_in.items()} if kind else {}
    return built_in.get(path, path)


def users_own(settings: Any) -> list[str]:
    """The settings that name a class of the user's."""
    named = [setting for setting, kind in KINDS.items() if getattr(settings, setting) not in kind.built_in]
    return named + [setting for setting in LISTED if getattr(settings, setting)]


def find_plugin(setting: str, given: str | type, trust_code: bool = True) -> Any:
    """The class behind a name. `module:Class` is imported only with `trust_code`."""
    kind = (KINDS | LISTED)[setting]
    if isinstance(given, str) and given in kind.built_in:
        return resolve_name(f"{kind.package}.{kind.built_in[given]}")
    if isinstance(given, str) and not trust_code:
        raise BadInputError(
            f"the run names {given} for {setting}, and importing that runs its code; name it again with --{setting} "
            f"({setting}= in Python), or pass --trust_code"
        )
    found, base = import_object(given) if isinstance(given, str) else given, resolve_name(f"{kind.package}.{kind.base}")
    if not (isinstance(found, type) and issubclass(found, base)):
        raise BadInputError(f"{setting} is {given!r}, but must be a subclass of hetnet.{base.__name__}")
    return found


def warn_of_uncalled(plugin: type) -> None:
    """A function that looks like a hook, but overrides none and is not used by its own class."""
    functions = {name: member for name, member in vars(plugin).items() if inspect.isfunction(member)}
    used = {name for function in functions.values() for name in function.__code__.co_names}
    for name in functions.keys() - used - {*dir(plugin.__base__)}:
        if name.startswith(("on_", "loss")):
            warn(f"{plugin.__name__}.{name} overrides nothing, so hetnet never calls it; see docs/extending.md")


def build(setting: str, plugin: type[Part], settings: Any, *arguments: Any) -> Part:
    """Make a part, with the keywords in the setting's `_args`."""
    keywords = getattr(settings, f"{setting}_args")
    try:
        return plugin(*arguments, **as_declared(plugin, keywords))
    except TypeError as error:
        if not keywords:
            raise
        raise BadInputError(f"{getattr(settings, setting)} refuses {setting}_args {keywords}: {error}") from error


def require_keywords(setting: str, plugin: type, settings: Any) -> None:
    """Refuse `_args` that the class does not take, as `build` would, but without making the part."""
    keywords = getattr(settings, f"{setting}_args")
    try:
        inspect.signature(plugin).bind_partial(**keywords)
    except TypeError as error:
        raise BadInputError(f"{getattr(settings, setting)} refuses {setting}_args {keywords}: {error}") from None
