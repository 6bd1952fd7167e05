"""`Config`: layers of settings merged, checked and resolved."""

import math
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr, ValidationError

from hetnet.settings import groups, reference
from hetnet.settings.yaml_files import PRESETS, find_file, read_mapping
from hetnet.system.errors import BadInputError
from hetnet.system.resources import machine_count, usable_cpus
from hetnet_envs.support.errors import explain, refuse_unknown
from hetnet_envs.support.importing import import_path
from hetnet_envs.tasks import TASK_OPTIONS, task_options

Settings = dict[str, Any]
TASK_OPTION_NAMES = tuple(dict.fromkeys(name for task in TASK_OPTIONS.values() for name in task.model_fields))
_SET_BY = {"num_envs": "batch_size", "total_steps": "num_epochs"}


class Config(
    groups.RunSettings,
    groups.WorkerSettings,
    groups.SizeSettings,
    groups.LearningSettings,
    groups.ChannelSettings,
    groups.ModelSettings,
    groups.TaskSettings,
):
    """The settings of a run, by their flag names. `config=` names a YAML file or a preset to start from."""

    _given: Settings = PrivateAttr()
    _drew_seed: bool = PrivateAttr()
    _from_preset: frozenset[str] = PrivateAttr()

    def __init__(self, **settings: Any) -> None:
        given, from_preset = _read_layer(settings)
        values = _defaults(given) | given
        try:
            super().__init__(**values)
            # Checked again once resolved, since a derived size can pass its limit too.
            values = self.model_dump() | _derived(self, given)
            super().__init__(**values)
        except ValidationError as error:
            raise explain(error, Config, values) from None
        if not (self.load or self.resume):  # otherwise the saved run has yet to supply the rest
            check_together(self)
        self._given = {name: getattr(self, name) for name in given}
        self._drew_seed = given.get("seed") == -1
        self._from_preset = from_preset

    def given(self) -> Settings:
        """The settings that were asked for, directly or through a file, without the defaults."""
        return dict(self._given)

    def replace(self, **changes: Any) -> "Config":
        """A copy with some settings changed. Defaults that depend on them follow."""
        layer, from_preset = _read_layer(changes)
        changed = Config(**overlay(self._given, layer))
        changed._drew_seed |= self._drew_seed and "seed" not in changes
        changed._from_preset = self._from_preset.difference(layer) | from_preset
        return changed

    def naming(self, env: object = None, model: object = None) -> "Config":
        """A copy that records an environment or a model that was given as a Python object."""
        objects = {"env_name": env, "model": model}
        names = {
            key: own if isinstance(own, str) else import_path(own) for key, own in objects.items() if own is not None
        }
        changed = {key: name for key, name in names.items() if name != getattr(self, key)}
        return self.replace(**changed) if changed else self

    def saved(self) -> Settings:
        """What `config.yaml` and checkpoints hold. Trust is the reader's to give, so it is saved as false."""
        return self.model_dump(exclude={"run_dir", "resume"}) | {"trust_code": False}

    def all_env_args(self) -> Settings:
        """With a built-in task's defaults spelled out, so that naming a default makes no other task."""
        built_in = self.env_name in TASK_OPTIONS
        return task_options(self.env_name, self.env_args).model_dump() if built_in else dict(self.env_args)

    @property
    def drew_seed(self) -> bool:
        return self._drew_seed

    @property
    def from_preset(self) -> frozenset[str]:
        """The names in `given` that only a preset set."""
        return self._from_preset

    @property
    def batch_steps(self) -> int:
        """Steps in one batch of all workers together."""
        return self.num_envs * self.rollout_steps


SETTING_NAMES = ("config", *Config.model_fields, *TASK_OPTION_NAMES, *reference.TRANSLATED)


def expand(settings: Mapping[str, Any], parents: tuple[Path, ...] = ()) -> Settings:
    """One layer in plain settings: its `config` file read, reference flags translated, task options in `env_args`."""
    return _read_layer(settings, parents)[0]


def _read_layer(settings: Mapping[str, Any], parents: tuple[Path, ...] = ()) -> tuple[Settings, frozenset[str]]:
    """What `expand` gives, and the names in it that only a preset set."""
    named = {name.replace("-", "_"): value for name, value in settings.items()}
    if len(named) < len(settings):
        raise BadInputError("a setting is given twice, once with - and once with _")
    defaults, own = reference.translate(named)
    refuse_unknown(own, SETTING_NAMES, "setting")
    for name in ("env_args", "model_args", "classes"):
        if name in own and own[name] is None:  # a heading with nothing under it
            del own[name]
        if not isinstance(own.get(name, {}), Mapping):
            raise BadInputError(f"{name} is {own[name]!r}, but must hold key=value pairs (`key: value` in YAML)")
    if short := {name: own.pop(name) for name in TASK_OPTION_NAMES if name in own}:
        for name in short.keys() & own.get("env_args", {}).keys():
            raise BadInputError(f"{name} is given twice, alone and in env_args")
        own["env_args"] = {**own.get("env_args", {}), **short}
    if "config" not in own:
        return overlay(defaults, own), frozenset()
    if not (source := own.pop("config")):
        raise BadInputError("config is empty, but must name a YAML file or a preset")
    path = find_file(str(source), beside=parents[-1].parent if parents else Path()).resolve()
    if path in parents:
        raise BadInputError(f"{path} includes itself through config")
    inherited, from_preset = _read_layer(read_mapping(path), (*parents, path))
    if path.parent == PRESETS.resolve():
        from_preset = frozenset(inherited)
    layer = overlay(overlay(inherited, defaults), own)
    return layer, from_preset.intersection(layer).difference(defaults, own)


def overlay(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> Settings:
    """Later wins. Options are merged key by key, and dropped when they belong to another environment or model."""
    merged = {**earlier, **later}
    for size, source in _SET_BY.items():
        if size in later and source not in later:
            merged.pop(source, None)
    for options, owner in (("env_args", "env_name"), ("model_args", "model")):
        inherited = earlier.get(options, {})
        if owner in earlier and merged[owner] != earlier[owner]:
            inherited = _still_apply(inherited, str(earlier[owner]), str(merged[owner]))
        if options in merged:
            merged[options] = {**inherited, **later.get(options, {})}
    return merged


def _still_apply(options: Settings, old: str, new: str) -> Settings:
    """The options of one environment or model that carry over to another."""
    if old in TASK_OPTIONS and new in TASK_OPTIONS:
        return {key: value for key, value in options.items() if key in TASK_OPTIONS[new].model_fields}
    # Two names of the user's own may well be one thing, and a wrong option is refused while a lost one is not.
    return {} if {old, new} & {*TASK_OPTIONS, *groups.MODELS} else options


def _defaults(given: Settings) -> Settings:
    """The defaults that depend on the machine, the environment or the model."""
    name, model = str(given.get("env_name", "predator_capture")), given.get("model", "hetnet")
    defaults: Settings = {}
    one_round = ["commnet", "ic3net", "tarmac"]
    if name.startswith("vmas/"):
        defaults |= groups.VMAS_DEFAULTS
    elif name not in TASK_OPTIONS:
        defaults |= groups.OUTSIDE_DEFAULTS
        one_round.append("hetnet")  # on these small batches, a second round costs time and adds little
    if model in one_round:
        defaults["comm_passes"] = 1
    masters_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return defaults | {"nprocesses": max(1, min(8, usable_cpus() // masters_here))}


def _derived(config: Config, given: Settings) -> Settings:
    nprocesses, num_envs, total_steps = config.nprocesses, config.num_envs, config.total_steps
    machines = machine_count()
    if config.batch_size:
        num_envs = nprocesses * machines * math.ceil(config.batch_size / config.rollout_steps)
    elif "num_envs" not in given:
        num_envs = max(num_envs, nprocesses * machines)
    elif "nprocesses" not in given:
        nprocesses = max(1, min(nprocesses, num_envs // machines))
    if config.num_epochs:
        total_steps = config.num_epochs * config.epoch_size * num_envs * config.rollout_steps
    seed = secrets.randbelow(2**31) if config.seed == -1 else config.seed
    derived: Settings = {"nprocesses": nprocesses, "num_envs": num_envs, "total_steps": total_steps, "seed": seed}
    task = TASK_OPTIONS.get(config.env_name)
    # With no env_name, the options may be meant for a saved run's task, or for a factory that `fit` will be given.
    elsewhere = config.load or config.resume or (task and not config.env_args.keys() <= task.model_fields.keys())
    if task and ("env_name" in given or not elsewhere):
        checked = task_options(config.env_name, config.env_args)
        derived["env_args"] = {name: getattr(checked, name) for name in config.env_args}
    return derived


def check_together(config: Config) -> None:
    workers = config.nprocesses * machine_count()
    conflicts = {
        f"num_envs is {config.num_envs}, but must be at least {workers}, one copy for each worker": (
            config.num_envs < workers
        ),
        f"use_binary is for the model hetnet only, but model is {config.model}": (
            config.use_binary and config.model != "hetnet"
        ),
        f"model_args is for a module:Class model, but model is {config.model}": (
            config.model_args and config.model in groups.MODELS
        ),
        "lossy_comm needs a finite range, but comm_range is -1; give it a distance": (
            config.lossy_comm and config.comm_range == -1
        ),
        f"min_comm_loss is {config.min_comm_loss}, but must be at most max_comm_loss ({config.max_comm_loss})": (
            config.min_comm_loss > config.max_comm_loss
        ),
    }
    for message, conflict in conflicts.items():
        if conflict:
            raise BadInputError(message)
