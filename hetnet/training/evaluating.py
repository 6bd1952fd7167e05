"""The evaluations of a run under way. Whatever goes wrong in one, the training goes on."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle

from hetnet.evaluation.episodes import evaluate_policy
from hetnet.evaluation.opening import one_copy_in_a_process
from hetnet.evaluation.policy import Policy
from hetnet.learning.trainer import Trainer
from hetnet.parallel.calling_apart import call_apart
from hetnet.parallel.worker import snapshot
from hetnet.system.identity import derive_seeds
from hetnet.system.user_code import describe_failure
from hetnet_envs.adapters.registrations import Registrations
from hetnet_envs.registry import Factory
from hetnet_envs.tasks import is_batched


def policy_maker(trainer: Trainer, env: Factory | str | None) -> Callable[[], Policy]:
    """Of a copy of the trainer's policy as it stands."""
    actor, config, weights = trainer.actor, trainer.config, snapshot(trainer.algorithm.state_dict())
    source = env or config.env_name
    return partial(Policy, config, actor.team, weights, actor.parts, str(trainer.device), source, actor.progress)


class Evaluator:
    def __init__(self, trainer: Trainer, env: Factory | str | None, folder: Path) -> None:
        """`folder` is the one that the run was started in."""
        self.trainer, self.env, self.folder = trainer, env, folder
        self.failed = False  # the latest did

    def evaluate(self, epoch: int) -> dict[str, Any]:
        """`{"eval": figures}`, or nothing if it fails."""
        try:
            figures = {"eval": self._play(derive_seeds(self.trainer.config.seed, epoch)[0])}
        except Exception as error:
            story = describe_failure("the evaluation", error)
            logging.getLogger("hetnet").warning("warning: epoch %d has no evaluation: %s", epoch, story)
            figures = {}
        self.failed = not figures
        return figures

    def _play(self, seed: int) -> dict[str, Any]:
        config, sent = self.trainer.config, b""
        play = partial(_evaluate, policy_maker(self.trainer, self.env), seed)
        if one_copy_in_a_process(config) and not is_batched(config.env_name):
            with suppress(Exception):  # a factory that cannot be sent can still be called here
                sent = cloudpickle.dumps(partial(play, Registrations()))
        figures: dict[str, Any] = (
            call_apart("the evaluation", sent, config.worker_timeout, self.folder) if sent else play()
        )
        return figures


def _evaluate(make_policy: Callable[[], Policy], seed: int, ids: Registrations | None = None) -> dict[str, Any]:
    if ids:
        ids.restore()
    policy = make_policy()
    return evaluate_policy(policy, policy.config.eval_episodes, seed=seed)
