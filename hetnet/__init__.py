"""Train teams of unlike agents to cooperate and communicate."""

from typing import TYPE_CHECKING

from hetnet.errors import BadInputError, RunStopped, TrainingError
from hetnet.identity import worker_info
from hetnet_envs.importing import lazy_exports

if TYPE_CHECKING:
    from hetnet.checking import check_env
    from hetnet.evaluation.episodes import evaluate_policy
    from hetnet.evaluation.policy import Policy, load_policy
    from hetnet.experiments.sweeping import run_sweep
    from hetnet.fitting import Run, fit
    from hetnet.learning.trainer import Trainer
    from hetnet.parallel.downpour import DownpourTrainer
    from hetnet.parallel.hogwild import HogwildTrainer
    from hetnet.parallel.process import MultiProcessWorker
    from hetnet.parallel.sync import MultiProcessTrainer
    from hetnet.parallel.warehouse import WarehouseTrainer
    from hetnet.policies.channel import Channel
    from hetnet.policies.method import Method
    from hetnet.settings.config import Config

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
            "checking": ["check_env"],
            "evaluation.episodes": ["evaluate_policy"],
            "evaluation.policy": ["Policy", "load_policy"],
            "experiments.sweeping": ["run_sweep"],
            "fitting": ["Run", "fit"],
            "learning.trainer": ["Trainer"],
            "parallel.downpour": ["DownpourTrainer"],
            "parallel.hogwild": ["HogwildTrainer"],
            "parallel.process": ["MultiProcessWorker"],
            "parallel.sync": ["MultiProcessTrainer"],
            "parallel.warehouse": ["WarehouseTrainer"],
            "policies.channel": ["Channel"],
            "policies.method": ["Method"],
            "settings.config": ["Config"],
        },
    )
