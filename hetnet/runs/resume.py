"""Where a run starts from: nothing, another run's weights (`load`), or its own checkpoint (`resume`)."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from hetnet.rollouts.lineup import Scripts
from hetnet.runs.trainer import Start
from hetnet.settings import groups, reference
from hetnet.settings.bounds import FEWEST_EPISODES
from hetnet.settings.config import Config, overlay, read_layer, with_own_task
from hetnet.settings.defaults import CLASS_DEFAULTS, FROM_A_POLICY, REGULATED, tuned_names
from hetnet.settings.plugins import KINDS, LISTED
from hetnet.settings.scenario import in_fractions
from hetnet.settings.schedules import Steering
from hetnet.storage.checkpoints import (
    BEST,
    Checkpoint,
    checkpoint_folder,
    find_checkpoint,
    newest_checkpoint,
    numbered_checkpoints,
    read_checkpoint,
)
from hetnet.storage.experiment import Experiment, Source
from hetnet.storage.folder import holds_run, read_metrics, read_settings
from hetnet.system.errors import BadInputError, warn
from hetnet_envs.team import Team

_FIXED_ON_RESUME = (*groups.TaskSettings.model_fields, *groups.ModelSettings.model_fields, "optimizer", "seed")
_FIXED_ON_RESUME += ("reward_terms", "imitate")
_INHERITED_ON_LOAD = (
    groups.TaskSettings,
    groups.PlaySettings,
    groups.ModelSettings,
    groups.ChannelSettings,
    groups.LearningSettings,
)
_OF_THE_WEIGHTS = ("flat_image_stacks", "comm_divisor", "normalize_images")


class Plan(NamedTuple):
    config: Config
    resumed: Checkpoint | None = None
    loaded: Checkpoint | None = None
    untrusted: frozenset[str] = frozenset()  # the settings that only a saved file names, which may import no code
    team: Team | None = None  # `check_run` fills in this and the rest
    pays_late: bool = False
    random_play: Mapping[str, float] = {}
    cloned: Mapping[str, Tensor] = {}  # the actor's weights, under `imitate`

    def start(self, scripts: Scripts) -> Start:
        saved = self.resumed.training if self.resumed else {}
        progress = min(1.0, saved.get("steps", 0) / self.config.total_steps)
        weights = {**(self.loaded.weights if self.loaded else {}), **self.cloned} or None
        start = Start(progress, Steering.of(saved), scripts, self.team, pays_late=self.pays_late, weights=weights)
        if checkpoint := self.resumed or self.loaded:
            return start._replace(team=self.team or checkpoint.team, wrapper_statistics=checkpoint.wrapper_statistics)
        return start


def folder_to_resume(config: Config) -> Path | None:
    """The run that `config` asks to carry on, or None if it asks for a new one."""
    if config.resume in (None, "auto"):
        if config.run_dir is None:
            if config.resume:
                raise BadInputError("resume is 'auto', which needs a run_dir to look in")
            return None
        if holds_run(Path(config.run_dir)) and not config.resume:
            raise BadInputError(
                f"run_dir is {config.run_dir}, which already holds a run; name a new folder, or add --resume auto"
            )
        return Path(config.run_dir) if holds_run(Path(config.run_dir)) else None
    path = Path(str(config.resume))
    if not holds_run(path):
        raise BadInputError(f"resume is {path}, but must be a folder that holds a run, or auto")
    if config.run_dir is not None and Path(config.run_dir).resolve() != path.resolve():
        raise BadInputError(
            f"resume is {path} and run_dir is {config.run_dir}; to branch into a new folder, use --load"
        )
    return path


def plan_new(config: Config) -> Plan:
    if config.load is None:
        return Plan(config)
    loaded = find_checkpoint(config.load)
    names = [name for group in _INHERITED_ON_LOAD for name in group.model_fields if name in loaded.settings]
    # A default that follows from another setting still follows, unless the weights depend on it.
    follows = {*groups.LearningSettings.model_fields} - loaded.config().given().keys()
    if "reference" in config.given():
        follows |= {*groups.LearningSettings.model_fields} & reference.learner_defaults(config.given()).keys()
    follows |= FROM_A_POLICY.keys() - loaded.config().typed_names()
    if config.imitate and loaded.config().baseline in (None, loaded.config().imitate):
        follows.add("baseline")
    if config.sides and "finite_horizon" not in loaded.config().typed_names():
        follows.add("finite_horizon")
    inherited = {name: loaded.settings[name] for name in (*names, *_OF_THE_WEIGHTS) if name not in follows}
    if not inherited.get("age_input"):  # its weights start at zero, so a team that first meets a delay can take it on
        inherited.pop("age_input", None)
    algo = loaded.settings["algo"]
    given = config.stated()
    if given.get("algo", algo) != algo:  # what was tuned for one is not for another
        tuning = (config.tuning.names() | tuned_names(algo)) & {*groups.LearningSettings.model_fields}
        implied = config.tuning.names() & {"model", "critic", "critic_state"}
        inherited = {name: value for name, value in inherited.items() if name not in tuning | implied}
        given[CLASS_DEFAULTS] = config.tuning
    settings = overlay(inherited, given)
    if "reference" in given:
        settings = with_own_task(settings)
    typed = {*loaded.config().typed_names(), *config.typed_names()}
    return _plan(config, Config.from_saved(Config(**settings).model_dump(), typed))._replace(loaded=loaded)


def plan_resume(config: Config, run_dir: Path) -> Plan:
    resumed = newest_checkpoint(run_dir, set_aside=True)
    if resumed is None:  # it was stopped before its first checkpoint, so it starts again
        _require_young(run_dir)
        cleared = {"trust_code": False, "batch_size": None, "num_epochs": None}
        saved = read_layer(read_settings(run_dir)).settings | cleared
    else:
        saved = resumed.settings
    given = {name: value for name, value in config.stated().items() if name not in reference.MARKS}
    if in_fractions(given.get("curriculum", {})) == saved.get("curriculum"):  # as an earlier format read that command
        given.pop("curriculum", None)
    if config.drew_seed:
        del given["seed"]
    before = resumed.config() if resumed else Config.from_saved(saved)
    # Every saved setting is kept, except that closing_seconds follows a new eval_episodes, that constraints get
    # enough episodes, and that a new lrate or entr is followed exactly.
    kept = {name: value for name, value in saved.items() if name != "closing_seconds" or name in before.given()}
    follows = {} if "eval_episodes" in given else {"closing_seconds": before.closing_seconds}
    if given.get("constraints") and "eval_episodes" not in before.typed_names():
        follows["eval_episodes"] = max(FEWEST_EPISODES, before.eval_episodes)
    for regulator, name in REGULATED.items():
        if given.get(name, saved.get(name)) != saved.get(name) and regulator not in before.typed_names():
            follows[regulator] = 0.0
    resolved = Config(**overlay(kept | follows, given)).model_dump()
    after = Config.from_saved(resolved, {*before.typed_names(), *config.typed_names()})
    old, new = (either.saved() | {"env_args": either.all_env_args()} for either in (before, after))
    for name in _FIXED_ON_RESUME:
        if old[name] != new[name]:
            raise BadInputError(
                f"{name} is {getattr(after, name)!r}, but the run in {run_dir} has {getattr(before, name)!r} and a "
                "resumed run must keep it; leave it out, with any --config, or start a new run with --load"
            )
    _require_same_algorithm(before, after, run_dir)
    loaded = find_checkpoint(after.load) if resumed is None and after.load else None
    return _plan(config, after)._replace(resumed=resumed, loaded=loaded)


def _require_same_algorithm(before: Config, after: Config, run_dir: Path) -> None:
    """PPO and A2C have the same networks and defaults, so one may take over from the other."""
    changed = before.algo != after.algo and (tuned_names(before.algo) or tuned_names(after.algo))
    if changed or bool(before.replay_steps) != bool(after.replay_steps):
        raise BadInputError(
            f"the run in {run_dir} learns by {before.algo} {'with' if before.replay_steps else 'without'} replay, "
            "and a resumed run must keep that; start a new run with --load to change it"
        )


def restore_replay(plan: Plan, source: Source, run_dir: Path) -> None:
    """Complete the resumed replay buffers, or empty them if the task, channel or rewards have changed."""
    if not (plan.resumed and plan.config.replay_steps):
        return
    training, replay_key = plan.resumed.training, Experiment.of(plan.config, source).replay_key()
    if plan.resumed.experiment(source).replay_key() != replay_key:
        warn("the saved replay buffer is of another task, radio, reward or source, so it starts empty")
        for worker in filter(None, training["workers"]):
            worker["learner"] = worker["learner"] and worker["learner"] | {"replay": None}
    elif not all(training["workers"] or [None]):
        training["earlier_workers"] = _earlier_workers(run_dir, training["workers"], source, replay_key)


def _earlier_workers(run_dir: Path, workers: list[Any], source: Source, replay_key: str) -> list[Any]:
    """A checkpoint lacks the states of workers that had failed, so their replay buffers come from an older one."""
    for path in [*numbered_checkpoints(run_dir), checkpoint_folder(run_dir) / BEST]:
        with suppress(BadInputError):
            checkpoint = read_checkpoint(path)
            if checkpoint.experiment(source).replay_key() != replay_key:
                continue
            earlier = checkpoint.training["workers"]
            wanted = [old for old, new in zip(earlier, workers or [None] * len(earlier), strict=False) if new is None]
            if wanted and all(wanted):
                return wanted
    warn("a failed worker's replay buffer is in no checkpoint, and is lost")
    return []


def _require_young(run_dir: Path) -> None:
    epochs = len(read_metrics(run_dir))
    if 0 < Config(**read_settings(run_dir)).save_every < epochs:
        raise BadInputError(
            f"the run in {run_dir} has {epochs} epochs of metrics, but its checkpoints are gone; put one back in its "
            "checkpoints folder, or start a new run in another folder"
        )


def _plan(asked: Config, resolved: Config) -> Plan:
    untrusted = () if asked.trust_code else {"env_name", "opponents", *KINDS, *LISTED} - asked.given().keys()
    return Plan(resolved, untrusted=frozenset(untrusted))
