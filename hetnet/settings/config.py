"""`Config`: layers of settings merged, checked and resolved."""

import math
import os
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import PrivateAttr, ValidationError

from hetnet.settings import groups, reference
from hetnet.settings.bounds import FEWEST_EPISODES
from hetnet.settings.defaults import CLASS_DEFAULTS, DEPENDENT, Tuning, class_tuning, tuned_defaults, tuning_of
from hetnet.settings.plugins import KINDS, LISTED, find_plugin, name_of
from hetnet.settings.scenario import SELF_PLAY, curriculum_at, is_script, stops_of
from hetnet.settings.upgrade import upgrade_settings
from hetnet.settings.yaml_files import PRESETS, find_file, read_mapping
from hetnet.system.errors import BadInputError
from hetnet.system.resources import machine_count, usable_cpus
from hetnet_envs.support.errors import explain, refuse_unknown
from hetnet_envs.tasks import TASK_OPTIONS, task_options

Settings = dict[str, Any]
TASK_OPTION_NAMES = tuple(dict.fromkeys(name for task in TASK_OPTIONS.values() for name in task.model_fields))
_OPTIONS_OF = {"env_name": "env_args", **{setting: f"{setting}_args" for setting in KINDS}}
_PAIRS = (
    *_OPTIONS_OF.values(),
    "classes",
    "sides",
    "info_metrics",
    "constraints",
    "curriculum",
    "schedule",
    "opponents",
)
_BUILT_IN = {*TASK_OPTIONS, *(name for kind in KINDS.values() for name in kind.built_in)}
_SET_BY = {"num_envs": "batch_size", "total_steps": "num_epochs"}


GIVEN = "given"  # in a saved run's settings, the names that its user gave
_ONLY_IN_SAVED = {"trust_code", "keep_checkpoints", "average_every", "max_restarts"}  # for files with no `given`
# Kept among the given settings, but no settings themselves. "saved" marks those of a saved run, which states them all.
_MARKS = (*reference.MARKS, "saved", CLASS_DEFAULTS)
_MAKE_AN_ALGORITHM = {"algo", "model", "critic", "critic_state", "own_weights"}
# They have dependent defaults, and others depend on them.
_DECIDING = ("model", "replay_steps", "eval_episodes", "total_steps", "num_envs", "rollout_steps", "lrate", "entr")


class Layer(NamedTuple):
    """Some settings, with their `config` file read, reference flags translated, and task options in `env_args`."""

    settings: Settings
    from_preset: frozenset[str] = frozenset()  # the names among them that only a preset set

    def under(self, later: "Layer") -> "Layer":
        """Merge with `later` on top. A preset's tuning yields to another algorithm's defaults, so `ippo` is IPPO."""
        settings = overlay(self.settings, later.settings)
        from_preset = self.from_preset.difference(later.settings) | later.from_preset
        overruled: set[str] = set()
        if "algo" in self.from_preset and settings["algo"] == self.settings["algo"]:
            from_preset |= {"algo"}
        elif "algo" not in from_preset:
            overruled |= tuning_of(settings).names()
        if self.from_preset and "reference" in later.settings:
            overruled |= {"num_envs", "rollout_steps", *reference.learner_defaults(settings)} - {"comm_passes"}
            settings = with_own_task(settings)
        if later.settings.get("sides"):
            overruled |= {"finite_horizon"}
        if self.from_preset:
            settings.pop("recurrent", None)  # over a preset, it only chooses the cell
        overruled &= from_preset
        kept = {name: value for name, value in settings.items() if name not in overruled}
        return Layer(kept, from_preset - overruled)

    def with_class_defaults(self, algorithm: type | str | None = None) -> "Layer":
        """With the defaults of the user's algorithm, which this imports. A saved run's are already in."""
        name = str(self.settings.get("algo"))
        if ":" not in name or CLASS_DEFAULTS in self.settings:
            return self
        tuning = class_tuning(find_plugin("algo", algorithm or name))
        refuse_unknown(tuning.names(), Config.model_fields, f"setting in the defaults of {name}")
        return self.under(Layer({CLASS_DEFAULTS: tuning}))


class Config(
    groups.RunSettings,
    groups.WorkerSettings,
    groups.SizeSettings,
    groups.LearningSettings,
    groups.ActorSettings,
    groups.PlaySettings,
    groups.TaskSettings,
):
    """The settings of a run, by their flag names. `config=` names a YAML file or a preset to start from."""

    _given: Settings = PrivateAttr()
    _drew_seed: bool = PrivateAttr()
    _from_preset: frozenset[str] = PrivateAttr()

    def __init__(self, **settings: Any) -> None:
        given, from_preset = read_layer(settings)
        marks = {name: given[name] for name in _MARKS if name in given}
        defaults = _defaults(given)
        values = defaults | {name: value for name, value in given.items() if name not in marks}
        values["env_args"] = {**defaults.get("env_args", {}), **given.get("env_args", {})}
        try:
            super().__init__(**values)
            # Checked again once resolved, since a derived size can pass its limit too.
            values = self.model_dump() | _derived(self, given)
            super().__init__(**values)
        except ValidationError as error:
            raise explain(error, Config, values) from None
        if not (self.load or self.resume):  # otherwise the saved run has yet to supply the rest
            check_together(self)
        self._given = {name: marks[name] if name in marks else getattr(self, name) for name in given}
        if "env_args" in given:
            self._given["env_args"] = {name: self.env_args[name] for name in given["env_args"]}
        self._drew_seed = given.get("seed") == -1
        self._from_preset = from_preset

    @classmethod
    def from_saved(cls, settings: Mapping[str, Any], given: Iterable[str] = ()) -> "Config":
        """A config with exactly these values. Those not `given` were defaults, which `replace` computes again."""
        return cls(**settings, given=list(given))

    def given(self) -> Settings:
        """The settings that were asked for, directly or through a file, without the defaults."""
        return {name: value for name, value in self._given.items() if name != CLASS_DEFAULTS}

    def replace(self, **changes: Any) -> "Config":
        """A copy with some settings changed. Defaults that depend on them follow."""
        given, from_preset = Layer(self._given, self._from_preset).under(read_layer(changes))
        changed = Config(**given)
        changed._drew_seed |= self._drew_seed and "seed" not in changes
        changed._from_preset = from_preset.intersection(given)
        return changed

    def naming(self, env: object = None, model: object = None, **plugins: Any) -> "Config":
        """A copy that records an environment and classes that were given as Python objects."""
        changed = {}
        for key, value in {"env_name": env, "model": model, **plugins}.items():
            if value is not None:
                name = [name_of(key, item) for item in value] if key in LISTED else name_of(key, value)
                if name != self._given.get(key):
                    changed[key] = name
        return self.replace(**changed) if changed else self

    def with_class_defaults(self, algorithm: type | str | None = None) -> "Config":
        tuning = Layer(self._given).with_class_defaults(algorithm).settings.get(CLASS_DEFAULTS)
        return self if tuning is self._given.get(CLASS_DEFAULTS) else self.replace(**{CLASS_DEFAULTS: tuning})

    @property
    def tuning(self) -> Tuning:
        """The defaults of its algorithm."""
        return tuning_of(self._given)

    def saved(self) -> Settings:
        """What `config.yaml` and checkpoints hold. `trust_code` is saved as false, since only a reader may grant it."""
        return self.model_dump(exclude={"run_dir", "resume"}) | {"trust_code": False}

    def stated(self) -> Settings:
        """What wins over a run that is loaded or resumed: the given settings, and all of a saved settings file."""
        spelled = self.model_dump(include=set(DEPENDENT)) if "saved" in self._given else {}
        return spelled | {name: value for name, value in self.given().items() if name != "saved"}

    def typed_names(self) -> list[str]:
        """Of the settings whose default depends on others, those that the user chose. A run saves them as `given`."""
        return sorted(DEPENDENT.intersection(self._given) - self._from_preset)

    def all_env_args(self) -> Settings:
        """With a built-in task's defaults spelled out, so that naming a default makes no other task."""
        built_in = self.env_name in TASK_OPTIONS
        return task_options(self.env_name, self.env_args).model_dump() if built_in else dict(self.env_args)

    def reset_options(self, progress: float, set_by_callbacks: Mapping[str, Any]) -> Settings:
        """The options of the environment's `reset` in training, at that share of the run."""
        return {**curriculum_at(self.curriculum, progress), **set_by_callbacks}

    def task_ramp(self, epoch: int) -> Settings:
        """The reset options that a built-in task moves by epochs, as the junction does from `curr_start` on."""
        return task_options(self.env_name, self.env_args).at_epoch(epoch) if self.env_name in TASK_OPTIONS else {}

    def evaluation_options(self, set_by_callbacks: Mapping[str, Any]) -> Settings:
        """The options of `reset` in evaluation, where the curriculum is at its end."""
        return {**set_by_callbacks, **curriculum_at(self.curriculum, 1)}

    @property
    def fixed_opponents(self) -> dict[str, str]:
        """The players of the sides that do not learn, by side."""
        return {side: player for side, player in self.opponents.items() if player != SELF_PLAY}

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


SETTING_NAMES = ("config", *Config.model_fields, *TASK_OPTION_NAMES, *reference.TRANSLATED, *_MARKS)


def read_layer(settings: Mapping[str, Any], parents: tuple[Path, ...] = ()) -> Layer:
    settings = _undotted(settings)
    named = {name.replace("-", "_"): value for name, value in settings.items()}
    if len(named) < len(settings):
        raise BadInputError("a setting is given twice, once with - and once with _")
    is_saved = GIVEN in named or (parents and named.keys() >= _ONLY_IN_SAVED)
    if is_saved and parents:  # a new run is to learn only what a robot can know
        named = upgrade_settings(named) | {"oracle_links": False}
    typed, stated = named.pop(GIVEN, None) or [], reference.translate(named)
    if not (isinstance(typed, list) and all(isinstance(name, str) for name in typed)):
        raise BadInputError(f"{GIVEN} is {typed!r}, but must be a list of settings' names")
    refuse_unknown(stated, SETTING_NAMES, "setting")
    for name in _PAIRS:
        if name in stated and stated[name] is None:  # a heading with nothing under it
            del stated[name]
        if not isinstance(stated.get(name, {}), Mapping):
            raise BadInputError(f"{name} is {stated[name]!r}, but must hold key=value pairs (`key: value` in YAML)")
    if short := {name: stated.pop(name) for name in TASK_OPTION_NAMES if name in stated}:
        for name in short.keys() & stated.get("env_args", {}).keys():
            raise BadInputError(f"{name} is given twice, alone and in env_args")
        stated["env_args"] = {**stated.get("env_args", {}), **short}
    if "config" not in stated:
        return _saved_layer(stated, typed) if is_saved else Layer(stated)
    if not (source := stated.pop("config")):
        raise BadInputError("config is empty, but must name a YAML file or a preset")
    path = find_file(str(source), beside=parents[-1].parent if parents else Path()).resolve()
    if path in parents:
        raise BadInputError(f"{path} includes itself through config")
    inherited = read_layer(read_mapping(path), (*parents, path))
    if path.parent == PRESETS.resolve():
        inherited = inherited._replace(from_preset=frozenset(inherited.settings))
    return inherited.under(Layer(stated))


def _saved_layer(saved: Settings, typed: list[str]) -> Layer:
    """The fewest of a run's settings that give all the others by default.

    Those that make an algorithm what it is act as a preset's unless they were typed, so that `ippo` is IPPO.
    """
    kept = {name: value for name, value in saved.items() if name not in DEPENDENT or name in typed}
    if ":" in str(saved.get("algo")):  # its class may have changed, and must not be imported unasked
        kept[CLASS_DEFAULTS] = Tuning()
    fields = Config.model_fields
    while True:
        usual = {name: fields[name].default for name in DEPENDENT} | _defaults(kept)
        max_age = kept.get("comm_max_age")
        usual["age_input"] = bool(kept.get("comm_delay") if max_age is None else max_age)
        unusual = [name for name in saved if name not in kept and saved[name] != usual[name]]
        if not unusual:
            yielding = {*_MAKE_AN_ALGORITHM, "finite_horizon"}.intersection(kept).difference(typed)
            return Layer(kept | {"saved": True}, frozenset(yielding))
        deciding = [name for name in _DECIDING if name in unusual]
        kept |= {name: saved[name] for name in deciding[:1] or unusual}


def with_own_task(settings: Settings) -> Settings:
    """A preset's or a loaded run's task stays as it is under a reference flag, whose program has other defaults."""
    task, options = str(settings.get("env_name", "predator_capture")), settings.get("env_args", {})
    if task not in TASK_OPTIONS:
        return settings
    steps = task_options(task, options).model_dump(include={"max_steps"})
    return {"curriculum": {}} | settings | {"env_args": steps | options}


def _undotted(settings: Mapping[str, Any]) -> Settings:
    """`env_args.dim: 5` stands for `env_args: {dim: 5}`."""
    plain = {name: value for name, value in settings.items() if "." not in name}
    for name in [name for name in settings if name not in plain]:
        options, _, key = name.partition(".")
        refuse_unknown([options], [*_OPTIONS_OF.values(), "schedule"], "setting before a dot")
        if not isinstance(others := plain.get(options) or {}, Mapping) or key in others:
            raise BadInputError(f"{name} is given twice, alone and in {options}")
        plain[options] = {**others, key: settings[name]}
    return plain


def overlay(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> Settings:
    """Later wins. Options are merged key by key, and dropped when they belong to another environment or class."""
    merged = {**earlier, **later}
    if merged.get("algo") != earlier.get("algo") and CLASS_DEFAULTS not in later:
        merged.pop(CLASS_DEFAULTS, None)
    for size, source in _SET_BY.items():
        if size in later and source not in later:
            merged.pop(source, None)
    for owner, options in _OPTIONS_OF.items():
        inherited = earlier.get(options, {})
        if owner in earlier and merged[owner] != earlier[owner]:
            inherited = _still_apply(inherited, str(earlier[owner]), str(merged[owner]))
        if options in merged:
            merged[options] = {**inherited, **later.get(options, {})}
    if later.get("schedule"):  # an empty one clears it
        merged["schedule"] = {**earlier.get("schedule", {}), **later["schedule"]}
    if "curriculum" in earlier and "curriculum" not in later:
        merged["curriculum"] = still_decides(earlier["curriculum"], earlier, merged)
    return merged


def still_decides(curriculum: Mapping[str, Any], earlier: Mapping[str, Any], later: Mapping[str, Any]) -> Settings:
    """The part of a built-in task's curriculum that survives a later environment, or later options."""
    task = TASK_OPTIONS.get(str(earlier.get("env_name")))
    if task is None:
        return dict(curriculum)
    if later["env_name"] != earlier["env_name"]:
        return {}
    overruled = task.overruled(earlier.get("env_args", {}), later.get("env_args", {}))
    return {name: value for name, value in curriculum.items() if name not in overruled}


def _still_apply(options: Settings, old: str, new: str) -> Settings:
    """The options of one environment or class that carry over to another."""
    if old in TASK_OPTIONS and new in TASK_OPTIONS:
        return {key: value for key, value in options.items() if key in TASK_OPTIONS[new].model_fields}
    # Two names of the user's own may well be one thing, and a wrong option is refused while a lost one is not.
    return {} if old in TASK_OPTIONS or new in _BUILT_IN else options


def _defaults(given: Settings) -> Settings:
    """The defaults that depend on the machine or on other settings."""
    defaults = tuned_defaults(given) | reference.defaults(given)
    if given.get("sides"):  # in a game, the clock is one of the rules
        defaults = defaults | {"finite_horizon": True}
    if given.get("constraints"):
        defaults = defaults | {"eval_episodes": max(FEWEST_EPISODES, defaults.get("eval_episodes", 500))}
    if "eval_episodes" in given:
        defaults = defaults | {"closing_seconds": 0.0}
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
    if config.age_input is None:
        derived["age_input"] = config.max_age > 0
    if is_script(config.imitate or "") and "baseline" not in given:
        derived["baseline"] = config.imitate
    task = TASK_OPTIONS.get(config.env_name)
    # With no env_name, the options may be meant for a saved run's task, or for a factory that `fit` will be given.
    elsewhere = config.load or config.resume or (task and not config.env_args.keys() <= task.model_fields.keys())
    if task and ("env_name" in given or not elsewhere):
        checked = task_options(config.env_name, config.env_args)
        derived["env_args"] = {name: getattr(checked, name) for name in config.env_args}
    return derived


def check_together(config: Config) -> None:
    workers = config.nprocesses * machine_count()
    if config.num_envs < workers:
        raise BadInputError(
            f"num_envs is {config.num_envs}, but must be at least {workers}, one environment for each worker"
        )
    if config.lossy_comm and config.comm_range == -1:
        raise BadInputError("lossy_comm needs a finite range, but comm_range is -1; give it a distance")
    if config.split_rewards and not config.sparse:
        raise BadInputError("split_rewards needs neighbours; give their number with comm_neighbors")
    if (least := config.min_comm_loss) > (most := config.max_comm_loss):
        raise BadInputError(f"min_comm_loss is {least}, but must be at most max_comm_loss ({most})")
    shortest_burst = config.comm_drop / (1 - config.comm_drop) if config.comm_drop < 1 else 0
    if config.comm_burst and config.comm_burst < shortest_burst - 1e-9:
        raise BadInputError(
            f"comm_burst is {config.comm_burst}, but losing {config.comm_drop} of all packets takes runs of at least "
            f"{shortest_burst:.4g}"
        )
    if (age := config.max_age) < (longest := config.delays[1]):
        raise BadInputError(f"comm_max_age is {age}, but must be at least the longest comm_delay ({longest})")
    for name, bound in config.bounds.items():
        if (logged := config.info_metrics.get(name, bound.reduction)) != bound.reduction:
            raise BadInputError(f"constraints reduces {name} by {bound.reduction}, but info_metrics by {logged}")
    if config.constraints and config.replay_steps:
        raise BadInputError("constraints needs an algorithm with no replay buffer, which would keep outdated penalties")
    for name, course in config.schedule.items():
        if name in config.curriculum and name not in groups.TUNABLE:
            raise BadInputError(f"{name} is in both schedule and curriculum; keep it in one")
        for value in stops_of(course):
            check_scalar(config, name, value)


def check_scalar(config: Config, name: str, value: float) -> None:
    """Refuse a value that the named scalar cannot take, or a name that cannot be a scalar's."""
    if not math.isfinite(value):
        raise BadInputError(f"the scalar {name} is {value}, but must be a finite number")
    if name == "gamma" and value == 1 and not config.ends_at_time_limit:
        raise BadInputError("the scalar gamma reaches 1, which needs --finite_horizon")
    if name in groups.TUNABLE:
        if value:  # each may fall to 0
            try:
                groups.LearningSettings(**{name: value})  # type: ignore[arg-type]
            except ValidationError as error:
                raise explain(error, groups.LearningSettings, {name: value}) from None
    elif name in (*Config.model_fields, "progress") or not name.isidentifier():
        raise BadInputError(f"{name} cannot change during a run; the settings that can are {', '.join(groups.TUNABLE)}")
