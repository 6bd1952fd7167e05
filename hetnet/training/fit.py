"""`fit`: everything that the train command does."""

import math
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hetnet.evaluation.policy import Policy
from hetnet.learning.algorithms.algorithm import Algorithm
from hetnet.learning.trainer import Trainer
from hetnet.parallel.machines import Machines
from hetnet.parallel.strategies.downpour import DownpourTrainer
from hetnet.parallel.strategies.hogwild import HogwildTrainer
from hetnet.parallel.strategies.strategy import Strategy
from hetnet.parallel.strategies.sync import MultiProcessTrainer
from hetnet.parallel.strategies.warehouse import WarehouseTrainer
from hetnet.policies.critics.critic import Critic
from hetnet.policies.encoders import Encoder
from hetnet.policies.methods.method import Method
from hetnet.policies.transfer import load_matching
from hetnet.runs.checkpoints import Checkpoint, numbered_checkpoints
from hetnet.runs.folder import Line, RunFolder, holds_run, latest_with_episodes, new_run_dir
from hetnet.runs.progress import Display, describe
from hetnet.runs.stopping import StopRequest
from hetnet.settings.config import Config
from hetnet.settings.plugins import users_own
from hetnet.system.errors import BadInputError, RunStopped, TrainingError
from hetnet.system.randomness import preserve_rng
from hetnet.training.callbacks import Callback, Callbacks, RunControl, make_callbacks
from hetnet.training.checks import check_run
from hetnet.training.recorder import Progress, Recorder, trained_policy
from hetnet.training.resume import Plan, folder_to_resume, plan_new, plan_resume
from hetnet_envs.adapters.registrations import Registrations
from hetnet_envs.registry import Factory, names_code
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
    on_epoch: Callable[[Line], object] | None = None,
    *,
    algo: type[Algorithm] | str | None = None,
    critic: type[Critic] | str | None = None,
    encoder: type[Encoder] | str | None = None,
    callbacks: Sequence[Callback | type[Callback] | str] | None = None,
    **settings: Any,
) -> Run:
    """Train, and write the run folder. `env` makes an environment, and `on_epoch` gets each metrics line.

    `config` may also name a preset or a YAML file. `settings` are those of `Config`, and win over it.
    Raises `BadInputError` before anything has started, and `TrainingError` or `RunStopped` after saving.
    """
    launched = time.monotonic()
    classes: dict[str, Any] = {"model": model, "algo": algo, "critic": critic, "encoder": encoder}
    if callbacks is not None and not isinstance(callbacks, list | tuple):
        raise BadInputError(f"callbacks is {callbacks!r}, but must be a list")
    if not isinstance(config, Config):
        config = Config() if config is None else Config(config=config)
    asked = config.naming(env, callbacks=callbacks, **classes)
    asked = asked.replace(**settings) if settings else asked
    with ExitStack() as stack:
        machines = stack.enter_context(closing(Machines()))
        folder: RunFolder | None = None  # rank 0 alone has these two
        watchers: list[Callback] = []

        def claim(path: Path) -> None:
            nonlocal folder
            folder = stack.enter_context(closing(RunFolder(path)))

        def check(plan: Plan) -> None:
            watchers.extend(make_callbacks(callbacks or plan.config.callbacks, "callbacks" not in plan.untrusted))
            check_run(plan, env, **classes)

        plan, run_dir = machines.from_leader(lambda: _prepare(asked, check, claim))
        config = plan.config
        ids = None if config.env_name in TASK_OPTIONS else Registrations()
        maker = partial(_make_trainer, config, env, classes, plan.loaded, ids)
        strategy = stack.enter_context(STRATEGIES[config.strategy](config, maker))
        progress = Progress()
        if plan.resumed:
            strategy.load_state_dict(plan.resumed.training)
            progress = Progress(**{name: plan.resumed.progress[name] for name in vars(progress)})
        recorder = None
        if folder:
            folder.begin(config, progress.epoch)
            hooks = Callbacks(watchers, RunControl(strategy, run_dir))
            recorder = Recorder(folder, strategy.trainer, progress, env, on_epoch, hooks)
            _announce(strategy, run_dir)
            with preserve_rng(strategy.trainer.device):
                hooks.start(progress.callbacks)
        with StopRequest(launched + 60 * (config.max_minutes or math.inf)) as stop:
            _train(strategy, progress, recorder, stop)
        signal_number = max(machines.gather(stop.signal))
        if recorder:
            recorder.callbacks.end()
            _conclude(config, run_dir, recorder.folder.metrics, finished=strategy.steps >= config.total_steps)
        if signal_number:
            raise RunStopped(signal_number)
        return Run(run_dir, config, folder.metrics if folder else [], trained_policy(strategy.trainer, env))


def _prepare(config: Config, check: Callable[[Plan], None], claim: Callable[[Path], None]) -> tuple[Plan, Path]:
    """Check everything, and only then make the folder."""
    if run_dir := folder_to_resume(config):
        claim(run_dir)
        plan = plan_resume(config, run_dir)
        check(plan)
        return plan, run_dir
    plan = plan_new(config)
    check(plan)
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
    ids: Registrations | None,
) -> Trainer:
    if ids:
        ids.restore()
    trainer = Trainer(config, env, **classes)
    if loaded:
        load_matching(trainer.algorithm, loaded.weights)
    return trainer


def _train(strategy: Strategy, progress: Progress, recorder: Recorder | None, stop: StopRequest) -> None:
    config = strategy.config
    began = time.monotonic() - progress.elapsed_s
    with ExitStack() as stack:
        display = stack.enter_context(closing(Display(config.total_steps, strategy.steps))) if recorder else None

        def should_stop() -> bool:
            if display:
                display.show_steps(strategy.steps)
            return stop.wanted()

        try:
            over = strategy.steps >= config.total_steps
            while not over:
                in_epoch = config.epoch_size - math.floor(progress.unfinished.get("batches", 0))
                batches = max(1, min(in_epoch, math.ceil((config.total_steps - strategy.steps) / config.batch_steps)))
                call_began = time.monotonic()
                result = strategy.train(progress.epoch, batches, should_stop)
                progress.add(result, strategy.take_incidents(), time.monotonic() - call_began)
                progress.elapsed_s = time.monotonic() - began
                finished = strategy.steps >= config.total_steps
                if finished or progress.unfinished["batches"] >= config.epoch_size:
                    sums, peaks = progress.finish_epoch(), strategy.take_peaks()
                    if recorder and display:
                        display.show_epoch(recorder.record(sums, peaks, strategy))
                called_off = any(strategy.job.machines.gather(bool(recorder and recorder.callbacks.stop_wanted)))
                over = finished or result.stopped or called_off
                if over or (config.save_every and progress.epoch % config.save_every == 0):
                    state = strategy.state_dict()
                    # While gradients are not finite, a save would only push a good checkpoint out.
                    if recorder and (over or not strategy.diverged) and not recorder.save(state) and over:
                        raise TrainingError(f"the last checkpoint could not be written in {recorder.folder.path}")
        except Exception:
            if recorder:
                recorder.save_after_failure(strategy)
                if numbered_checkpoints(recorder.folder.path):
                    print(f"Resume with: {_resume_command(config, recorder.folder.path)}", flush=True)
            raise


def _announce(strategy: Strategy, run_dir: Path) -> None:
    config = strategy.config
    verb = f"Resuming at step {strategy.steps:,}:" if strategy.steps else "Training"
    print(f"{verb} {config.model} on {config.env_name} in {run_dir}")
    print(f"Classes: {strategy.trainer.env.team}. Workers: {config.nprocesses} on {config.device}", flush=True)


def _trust_flag(config: Config) -> str:
    return " --trust_code" if names_code(config.env_name) or users_own(config) else ""


def _resume_command(config: Config, run_dir: Path) -> str:
    names = [config.env_name, *(str(getattr(config, setting)) for setting in users_own(config))]
    if any("__main__:" in name or "<" in name for name in names):
        return f"hetnet.fit(config.replace(resume={str(run_dir)!r}), ...), with the same env and classes"
    return f"python -m hetnet.train --resume {shlex.quote(str(run_dir))}{_trust_flag(config)}"


def _conclude(config: Config, run_dir: Path, metrics: list[Line], finished: bool) -> None:
    if metrics:
        last = metrics[-1]
        source = f"{last['eval']['episodes']} fresh episodes" if "eval" in last else "the last epoch"
        print(f"Result over {source}: {describe(last.get('eval') or latest_with_episodes(metrics))}")
    folder = shlex.quote(str(run_dir))
    print(f"View:     tensorboard --logdir {folder}")
    print(f"Evaluate: python -m hetnet.evaluate {folder}{_trust_flag(config)}", flush=True)
    if not finished:
        print(f"Stopped and saved. Resume with: {_resume_command(config, run_dir)}", flush=True)
