"""Train teams of unlike agents to cooperate and communicate."""

from typing import TYPE_CHECKING

from hetnet.system.errors import BadInputError, RunStopped, TrainingError
from hetnet.system.identity import worker_info
from hetnet_envs.support.importing import lazy_exports

if TYPE_CHECKING:
    from hetnet.evaluation.episodes import evaluate_policy
    from hetnet.evaluation.policy import Policy, load_policy
    from hetnet.experiments.sweeping import run_sweep
    from hetnet.learning.trainer import Trainer
    from hetnet.parallel.process import MultiProcessWorker
    from hetnet.parallel.strategies.downpour import DownpourTrainer
    from hetnet.parallel.strategies.hogwild import HogwildTrainer
    from hetnet.parallel.strategies.sync import MultiProcessTrainer
    from hetnet.parallel.strategies.warehouse import WarehouseTrainer
    from hetnet.policies.channel import Channel
    from hetnet.policies.method import Method
    from hetnet.settings.config import Config
    from hetnet.training.checks import check_env
    from hetnet.training.fit import Run, fit

__all__ = [
    "BadInputError",
    "Channel",
    "Config",
    "DownpourTrainer",
    "HogwildTrainer",
    "Method",
    "MultiProcessTrainer",
    "MultiProcessWorker",
    "Policy",
    "Run",
    "RunStopped",
    "Trainer",
    "TrainingError",
    "WarehouseTrainer",
    "check_env",
    "evaluate_policy",
    "fit",
    "load_policy",
    "run_sweep",
    "worker_info",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(
        __name__,
        {
            "training.checks": ["check_env"],
            "evaluation.episodes": ["evaluate_policy"],
            "evaluation.policy": ["Policy", "load_policy"],
            "experiments.sweeping": ["run_sweep"],
            "training.fit": ["Run", "fit"],
            "learning.trainer": ["Trainer"],
            "parallel.strategies.downpour": ["DownpourTrainer"],
            "parallel.strategies.hogwild": ["HogwildTrainer"],
            "parallel.process": ["MultiProcessWorker"],
            "parallel.strategies.sync": ["MultiProcessTrainer"],
            "parallel.strategies.warehouse": ["WarehouseTrainer"],
            "policies.channel": ["Channel"],
            "policies.method": ["Method"],
            "settings.config": ["Config"],
        },
    )
