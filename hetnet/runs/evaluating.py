"""The evaluations of a run under way. Whatever goes wrong in one, the training goes on."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle
from gymnasium.error import DependencyNotInstalled

from hetnet.distributed.process import Call
from hetnet.distributed.strategies.strategy import Strategy
from hetnet.distributed.worker import snapshot
from hetnet.evaluation.episodes import play_until_tight
from hetnet.evaluation.filming import film
from hetnet.evaluation.opening import one_env_per_process
from hetnet.evaluation.policy import Policy
from hetnet.runs.trainer import Trainer
from hetnet.storage.checkpoints import Checkpoint
from hetnet.storage.saved_actors import TrainedActor
from hetnet.system.errors import BadInputError, warn
from hetnet.system.identity import derive_seeds
from hetnet.system.user_code import describe_failure
from hetnet_envs.adapters.registrations import Registrations
from hetnet_envs.registry import Factory
from hetnet_envs.tasks import is_batched
from hetnet_envs.tasks.task import Task
from hetnet_envs.wrappers.wrapper import layers

VIDEO_EPISODES, VIDEO_SIDE = 3, 640


class Evaluator:
    def __init__(self, strategy: Strategy, env: Factory | str | None) -> None:
        self.strategy, self.config, self.env = strategy, strategy.config, env
        self.under_way: Call | None = None  # the latest evaluation that was begun in the background
        self.failed = False  # whether the latest evaluation failed
        self.options: dict[str, Any] = {}  # the reset options of the latest evaluation

    def policy_maker(self, saved: Checkpoint | None = None) -> Callable[[], Policy]:
        """A function that builds the master's present policy, or the `saved` one, on the task's present options."""
        trainer: Trainer = self.strategy.trainer
        actor, options = trainer.actor, dict(self.strategy.job.steering.options)
        if saved:
            weights, scalars, statistics = saved.weights, saved.scalars, saved.wrapper_statistics
        else:
            weights, scalars = snapshot(trainer.algorithm.state_dict()), dict(actor.scalars.numbers)
            statistics = trainer.wrapper_statistics.read()
        trained = TrainedActor(self.config, actor.team, weights, actor.parts, scalars)
        source = self.env or trainer.config.env_name
        return partial(Policy, trained, str(trainer.device), source, trainer.lineup, options, statistics)

    def evaluate(self, epoch: int, closing: bool) -> dict[str, Any]:
        """Evaluate the present policy. Returns `{"eval": metrics}`, or `{}` if that fails."""
        seconds = self.config.closing_seconds if closing else 0.0
        if seconds:
            print(f"Evaluating, for up to about {seconds:g} s", flush=True)
        self.options = self.present_options()
        metrics = self.play(epoch, seconds)
        self.failed = not metrics
        return metrics

    def begin(self, epoch: int) -> Callable[[], dict[str, Any]]:
        """Start `evaluate` in a subprocess, on the same episodes. Returns a function that waits for its result."""
        self.options = self.present_options()
        call = partial(_call_on_policy, self._player(epoch, 0.0), self.policy_maker())
        self.under_way = self._start("the evaluation", call)
        if self.under_way is None:
            return self.play(epoch).copy
        return partial(_metrics_or_warning, epoch, self.under_way.result)

    def present_options(self) -> dict[str, Any]:
        return self.config.evaluation_options(self.strategy.job.steering.options)

    def play(self, epoch: int, seconds: float = 0.0, saved: Checkpoint | None = None) -> dict[str, Any]:
        """Play that epoch's evaluation episodes, with the present policy or a `saved` one."""
        apart = one_env_per_process(self.config) and not is_batched(self.config.env_name)
        play = partial(self._call, "the evaluation", self._player(epoch, seconds), apart, saved)
        return _metrics_or_warning(epoch, play)

    def _player(self, epoch: int, seconds: float) -> Callable[[Policy], Any]:
        return partial(play_until_tight, seed=derive_seeds(self.config.seed, epoch)[0], seconds=seconds)

    def film(self) -> bytes | None:
        """A GIF, if the environment can draw. Graphics libraries take over signals and may crash, so they run apart."""
        world = layers(self.strategy.trainer.env)[-1]
        if not world.can_draw:
            return None
        gif: bytes | None = self._call("the recording", _film, apart=not isinstance(world, Task))
        return gif

    def _call(self, what: str, function: Callable[[Policy], Any], apart: bool, saved: Checkpoint | None = None) -> Any:
        call = partial(_call_on_policy, function, self.policy_maker(saved))
        started = self._start(what, call) if apart else None
        return started.result() if started else call()

    def _start(self, what: str, call: Callable[..., Any]) -> Call | None:
        try:
            sent = cloudpickle.dumps(partial(call, Registrations()))
        except Exception:  # a factory that cannot be sent can still be called here
            return None
        return Call(what, sent, self.config.worker_timeout, self.strategy.job.folder)


def _metrics_or_warning(epoch: int, play: Callable[[], Any]) -> dict[str, Any]:
    try:
        return {"eval": play()}
    except Exception as error:
        warn(f"epoch {epoch} has no evaluation: {describe_failure('the evaluation', error)}")
        return {}


def _call_on_policy(
    function: Callable[[Policy], Any], make_policy: Callable[[], Policy], ids: Registrations | None = None
) -> Any:
    if ids:
        ids.restore()
    return function(make_policy())


def _film(policy: Policy) -> bytes | None:
    with suppress(BadInputError, DependencyNotInstalled):  # it takes no render_mode, or has nothing to draw with
        frames = policy.config.video_frames
        return film(policy, VIDEO_EPISODES, None, {}, policy.config.seed, max_frames=frames, max_side=VIDEO_SIDE)
    return None
