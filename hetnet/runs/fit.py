"""`fit`: everything that the train command does."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from hetnet.algorithms.algorithm import Algorithm
from hetnet.communication.methods.method import Method
from hetnet.distributed.machines import Machines
from hetnet.distributed.strategies.downpour import DownpourTrainer
from hetnet.distributed.strategies.hogwild import HogwildTrainer
from hetnet.distributed.strategies.strategy import Strategy
from hetnet.distributed.strategies.sync import MultiProcessTrainer
from hetnet.distributed.strategies.warehouse import WarehouseTrainer
from hetnet.evaluation.policy import Policy
from hetnet.layers.precision import chosen_precision
from hetnet.networks.critics.critic import Critic
from hetnet.networks.encoders import Encoder
from hetnet.rollouts.lineup import Scripts, given_scripts
from hetnet.rollouts.reward_terms import RewardTerm
from hetnet.runs.announcing import Announcer
from hetnet.runs.assembly import Plugins, find_plugins
from hetnet.runs.callbacks import Callback, Callbacks, RunControl, make_callbacks
from hetnet.runs.checks.environment import check_run
from hetnet.runs.epochs import lead, train_epochs
from hetnet.runs.evaluating import Evaluator
from hetnet.runs.imitating import make_clone
from hetnet.runs.logger import EpochLogger, Progress
from hetnet.runs.resume import Plan, folder_to_resume, plan_new, plan_resume, restore_replay
from hetnet.runs.stopping import StopRequest
from hetnet.runs.trainer import Trainer
from hetnet.settings.config import Config
from hetnet.storage.folder import Line, RunFolder, holds_run, new_run_dir
from hetnet.storage.provenance import Provenance
from hetnet.system.devices import one_thread
from hetnet.system.errors import BadInputError, RunStopped, TrainingError, UnsavedError, warn
from hetnet.system.output import forgiving_output
from hetnet.system.user_code import keeping_folder, user_code
from hetnet_envs.adapters.registrations import Registrations
from hetnet_envs.registry import Factory
from hetnet_envs.tasks import TASK_OPTIONS

STRATEGIES: dict[str, type[Strategy]] = {
    "sync": MultiProcessTrainer,
    "hogwild": HogwildTrainer,
    "downpour": DownpourTrainer,
    "warehouse": WarehouseTrainer,
}


@dataclass(frozen=True)
class Run:
    dir: Path
    config: Config
    metrics: list[Line]  # the lines of metrics.jsonl; on several machines, rank 0 alone has them
    policy: Policy


def fit(
    config: Config | str | Path | None = None,
    env: Factory | str | None = None,
    model: type[Method] | str | None = None,
    *,
    algo: type[Algorithm] | str | None = None,
    critic: type[Critic] | str | None = None,
    encoder: type[Encoder] | str | None = None,
    reward_terms: Sequence[type[RewardTerm] | str] | None = None,
    callbacks: Sequence[Callback | type[Callback] | str] | None = None,
    _seconds_spent: float = 0.0,  # of `max_minutes`, by earlier launches of a sweep's trial
    **settings: Any,
) -> Run:
    """Train, and write the run folder. `env` makes an environment.

    `config` may also name a preset or a YAML file. `settings` are those of `Config`, and win over it.
    Raises `BadInputError` before anything has started, and `TrainingError` or `RunStopped` after saving.
    """
    launched = time.monotonic() - _seconds_spent
    lists = {"callbacks": callbacks, "reward_terms": reward_terms}
    plugins: dict[str, Any] = {"model": model, "algo": algo, "critic": critic, "encoder": encoder, **lists}
    for name, listed in lists.items():
        if listed is not None and not isinstance(listed, list | tuple):
            raise BadInputError(f"{name} is {listed!r}, but must be a list")
    if not isinstance(config, Config):
        config = Config() if config is None else Config(config=config)
    asked = config.naming(env, **plugins)
    asked = asked.replace(**settings) if settings else asked
    scripts = given_scripts({**asked.given(), **settings})
    with ExitStack() as stack:
        stack.enter_context(forgiving_output())
        stack.enter_context(one_thread())
        home = stack.enter_context(keeping_folder())
        machines = stack.enter_context(closing(Machines()))
        folder: RunFolder | None = None  # rank 0 alone has these three
        watchers: list[Callback] = []
        provenance: Provenance | None = None

        def prepare() -> tuple[Plan, Path]:
            """Check everything, and only then make the folder of a new run."""
            nonlocal folder, watchers, provenance
            if run_dir := folder_to_resume(asked):
                folder = stack.enter_context(closing(RunFolder(run_dir)))
                plan = plan_resume(asked, run_dir)
            else:
                with user_code("importing the run's classes", asked.worker_timeout, starting=True):
                    tuned = asked.with_class_defaults(algo)
                plan = plan_new(tuned)
            if wanted := callbacks or plan.config.callbacks:
                with user_code("making the callbacks", plan.config.worker_timeout, starting=True):
                    watchers = make_callbacks(wanted, "callbacks" not in plan.untrusted)
            plan = check_run(plan, env, scripts, probing=True, **plugins)
            if plan.config.imitate and not plan.resumed:
                plan = plan._replace(cloned=make_clone(plan, env, scripts, find_plugins(plan.config, **plugins)))
            with chdir(home):  # importing the environment may have changed the current folder
                provenance = Provenance(plan.config, {"env_name": env, **plugins, **_by_setting(scripts)})
                if run_dir is None:
                    run_dir = Path(asked.run_dir) if asked.run_dir else new_run_dir(plan.config)
                    folder = stack.enter_context(closing(RunFolder(run_dir)))
                    if holds_run(run_dir):
                        raise BadInputError(f"run_dir is {run_dir}, where another process has just written a run")
                restore_replay(plan, provenance.source, run_dir)
            return plan, run_dir

        plan, run_dir = machines.from_leader(prepare)
        config = plan.config
        with chdir(home):
            announcer = Announcer(config, run_dir)
        stop = stack.enter_context(StopRequest(launched + 60 * (config.max_minutes or math.inf)))
        stack.enter_context(_failing_as_stopped(stop))
        ids = None if config.env_name in TASK_OPTIONS else Registrations()
        classes = {name: plugins[name] for name in Plugins._fields}
        earlier = plan.resumed.progress.get("precision") if plan.resumed else None
        precision = chosen_precision(config.precision, torch.device(config.device), earlier)
        start = plan.start(scripts)._replace(ids=ids, precision=precision)
        maker = partial(Trainer, config, env, **classes, _start=start)
        strategy = stack.enter_context(STRATEGIES[config.strategy](config, maker))
        progress, evaluator = Progress(), Evaluator(strategy, env)
        if plan.resumed:
            strategy.load_state_dict(plan.resumed.training)
            progress = Progress(**{name: plan.resumed.progress[name] for name in vars(progress)})
        if folder and provenance:
            folder.begin(config, provenance, progress.epoch)
            hooks = Callbacks(watchers, RunControl(strategy, folder.path))
            logger = EpochLogger(folder, progress, evaluator, hooks, plan.random_play)
            lead(logger, stop, announcer)
        else:
            train_epochs(strategy, progress, stop)
        if signal_number := max(machines.gather(stop.signal)):
            raise RunStopped(signal_number)
        return Run(run_dir, config, folder.metrics if folder else [], evaluator.policy_maker()())


def _by_setting(scripts: Scripts) -> dict[str, list[Any]]:
    """Those that shape what is learned, which a baseline does not."""
    settings = dict.fromkeys(setting for setting, _ in scripts if setting != "baseline")
    return {setting: [script for (own, _), script in scripts.items() if own == setting] for setting in settings}


@contextmanager
def _failing_as_stopped(stop: StopRequest) -> Iterator[None]:
    """The signal that stops a job also reaches its simulators, and what then fails is no fault of the run's."""
    try:
        yield
    except TrainingError as error:
        if not stop.signal or isinstance(error, UnsavedError):
            raise
        warn(f"while stopping, {error}")
        raise RunStopped(stop.signal) from error
