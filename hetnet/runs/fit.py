"""`fit`: everything that the train command does."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hetnet.algorithms.algorithm import Algorithm
from hetnet.communication.methods.method import Method
from hetnet.distributed.machines import Machines
from hetnet.distributed.strategies.downpour import DownpourTrainer
from hetnet.distributed.strategies.hogwild import HogwildTrainer
from hetnet.distributed.strategies.strategy import Strategy
from hetnet.distributed.strategies.sync import MultiProcessTrainer
from hetnet.distributed.strategies.warehouse import WarehouseTrainer
from hetnet.evaluation.policy import Policy
from hetnet.networks.critics.critic import Critic
from hetnet.networks.encoders import Encoder
from hetnet.networks.transfer import load_matching
from hetnet.rollouts.opponents.players import given_scripts
from hetnet.rollouts.reward_terms import RewardTerm
from hetnet.runs.announcing import Announcer
from hetnet.runs.callbacks import Callback, Callbacks, RunControl, make_callbacks
from hetnet.runs.checks.environment import check_run
from hetnet.runs.epochs import train_and_record, train_epochs
from hetnet.runs.evaluating import Evaluator, policy_maker
from hetnet.runs.logger import EpochLogger, Progress
from hetnet.runs.resume import Plan, drop_other_replay, folder_to_resume, plan_new, plan_resume
from hetnet.runs.stopping import StopRequest
from hetnet.runs.trainer import Start, Trainer
from hetnet.settings.config import Config
from hetnet.storage.checkpoints import Checkpoint, numbered_checkpoints
from hetnet.storage.folder import Line, RunFolder, holds_run, new_run_dir
from hetnet.storage.provenance import Provenance
from hetnet.system.devices import one_thread
from hetnet.system.errors import BadInputError, RunStopped, TrainingError, UnsavedError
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
    classes: dict[str, Any] = {"model": model, "algo": algo, "critic": critic, "encoder": encoder}
    lists = {"callbacks": callbacks, "reward_terms": reward_terms}
    for name, listed in lists.items():
        if listed is not None and not isinstance(listed, list | tuple):
            raise BadInputError(f"{name} is {listed!r}, but must be a list")
    if not isinstance(config, Config):
        config = Config() if config is None else Config(config=config)
    asked = config.naming(env, **classes, **lists)
    asked = asked.replace(**settings) if settings else asked
    scripts = given_scripts(settings.get("opponents") or asked.opponents)
    with ExitStack() as stack:
        stack.enter_context(forgiving_output())
        stack.enter_context(one_thread())
        home = stack.enter_context(keeping_folder())
        machines = stack.enter_context(closing(Machines()))
        folder: RunFolder | None = None  # rank 0 alone has these three
        watchers: list[Callback] = []
        provenance: Provenance | None = None

        def claim(path: Path) -> None:
            nonlocal folder
            folder = stack.enter_context(closing(RunFolder(path)))

        def check(plan: Plan) -> Plan:
            nonlocal provenance
            if wanted := callbacks or plan.config.callbacks:
                with user_code("making the callbacks", plan.config.worker_timeout, starting=True):
                    watchers.extend(make_callbacks(wanted, "callbacks" not in plan.untrusted))
            plan = check_run(plan, env, scripts, probe_late_rewards=True, reward_terms=reward_terms, **classes)
            objects: dict[str, list[Any]] = {name: [thing] for name, thing in {"env_name": env, **classes}.items()}
            objects |= {name: [*(listed or ())] for name, listed in lists.items()} | {"opponents": [*scripts.values()]}
            with chdir(home):
                provenance = Provenance(plan.config, objects)
            drop_other_replay(plan, provenance.source)
            return plan

        plan, run_dir = machines.from_leader(lambda: _prepare(asked, algo, check, claim))
        config = plan.config
        with chdir(home):
            announcer = Announcer(config, run_dir)
        stop = stack.enter_context(StopRequest(launched + 60 * (config.max_minutes or math.inf)))
        stack.enter_context(_failing_as_stopped(stop))
        ids = None if config.env_name in TASK_OPTIONS else Registrations()
        classes["reward_terms"] = reward_terms
        maker = partial(_make_trainer, config, env, classes, plan.loaded, plan.start(scripts), ids)
        strategy = stack.enter_context(STRATEGIES[config.strategy](config, maker))
        progress = Progress()
        if plan.resumed:
            strategy.load_state_dict(plan.resumed.training)
            progress = Progress(**{name: plan.resumed.progress[name] for name in vars(progress)})
        if folder and provenance:
            folder.begin(config, provenance, progress.epoch)
            hooks = Callbacks(watchers, RunControl(strategy, folder.path))
            evaluator = Evaluator(strategy, env)
            logger = EpochLogger(folder, progress, evaluator, hooks, provenance.source)
            _lead(strategy, logger, stop, announcer)
        else:
            train_epochs(strategy, progress, stop)
        if signal_number := max(machines.gather(stop.signal)):
            raise RunStopped(signal_number)
        return Run(run_dir, config, folder.metrics if folder else [], policy_maker(strategy, env)())


def _lead(strategy: Strategy, logger: EpochLogger, stop: StopRequest, announcer: Announcer) -> None:
    announcer.start(strategy)
    logger.callbacks.start(logger.progress.callbacks)
    try:
        train_and_record(strategy, logger, stop)
    except Exception:
        if numbered_checkpoints(logger.folder.path):
            announcer.resume()
        raise
    logger.callbacks.end()
    finished = strategy.steps >= strategy.config.total_steps
    is_over = finished or logger.callbacks.stop_wanted
    if is_over and not (stop.signal or logger.evaluator.failed):
        logger.record_video()
    announcer.end(logger.folder.metrics, finished, strategy.steps)
    if is_over and logger.evaluator.failed:
        raise TrainingError("the run is trained and saved, but its closing evaluation failed; see the warning above")


@contextmanager
def _failing_as_stopped(stop: StopRequest) -> Iterator[None]:
    """The signal that stops a job also reaches its simulators, and what then fails is no fault of the run's."""
    try:
        yield
    except TrainingError as error:
        if not stop.signal or isinstance(error, UnsavedError):
            raise
        logging.getLogger("hetnet").warning("warning: while stopping, %s", error)
        raise RunStopped(stop.signal) from error


def _prepare(
    config: Config, algo: type | str | None, check: Callable[[Plan], Plan], claim: Callable[[Path], None]
) -> tuple[Plan, Path]:
    """Check everything, and only then make the folder."""
    if run_dir := folder_to_resume(config):
        claim(run_dir)
        return check(plan_resume(config, run_dir)), run_dir
    home = Path.cwd()
    with user_code("importing the run's classes", config.worker_timeout, starting=True):
        config = config.with_class_defaults(algo)
    plan = check(plan_new(config))
    with chdir(home):  # importing the environment may have changed the current folder
        run_dir = Path(config.run_dir) if config.run_dir else new_run_dir(plan.config)
        claim(run_dir)
        if holds_run(run_dir):
            raise BadInputError(f"run_dir is {run_dir}, where another process has just written a run")
    return plan, run_dir


def _make_trainer(
    config: Config,
    env: Factory | str | None,
    classes: dict[str, Any],
    loaded: Checkpoint | None,
    start: Start,
    ids: Registrations | None,
) -> Trainer:
    if ids:
        ids.restore()
    trainer = Trainer(config, env, **classes, _start=start)
    if loaded:
        load_matching(trainer.algorithm, loaded.weights)
        trainer.algorithm.after_load()
    return trainer
