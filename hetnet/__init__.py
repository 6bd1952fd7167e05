"""Train teams of unlike agents to cooperate and communicate."""

from typing import TYPE_CHECKING

from hetnet.system.errors import BadInputError, RunStopped, TrainingError
from hetnet.system.identity import worker_info
from hetnet_envs.support.importing import lazy_exports

if TYPE_CHECKING:
    from hetnet.deployment.in_torch import load_agent
    from hetnet.evaluation.episodes import evaluate_policy
    from hetnet.evaluation.policy import Policy, load_policy
    from hetnet.experiments.sweeping import run_sweep
    from hetnet.learning.algorithms.a2c import A2C
    from hetnet.learning.algorithms.algorithm import Algorithm
    from hetnet.learning.algorithms.happo import HAPPO
    from hetnet.learning.algorithms.iql import IQL
    from hetnet.learning.algorithms.maddpg import MADDPG
    from hetnet.learning.algorithms.masac import MASAC
    from hetnet.learning.algorithms.ppo import PPO
    from hetnet.learning.algorithms.qmix import QMIX
    from hetnet.learning.algorithms.vdn import VDN
    from hetnet.learning.trainer import Trainer
    from hetnet.learning.updates import Update
    from hetnet.parallel.process import MultiProcessWorker
    from hetnet.parallel.strategies.downpour import DownpourTrainer
    from hetnet.parallel.strategies.hogwild import HogwildTrainer
    from hetnet.parallel.strategies.sync import MultiProcessTrainer
    from hetnet.parallel.strategies.warehouse import WarehouseTrainer
    from hetnet.policies.by_class import ByClass
    from hetnet.policies.channel.messages import Absorbed, Inbox, Message
    from hetnet.policies.channel.released import Channel
    from hetnet.policies.critics.critic import Critic
    from hetnet.policies.encoders import Encoder
    from hetnet.policies.heads import ActionHead
    from hetnet.policies.methods.hetnet import HetNet
    from hetnet.policies.methods.method import Context, Method
    from hetnet.settings.config import Config
    from hetnet.training.callbacks import Callback
    from hetnet.training.checks import check_env
    from hetnet.training.fit import Run, fit

__all__ = [
    "A2C",
    "HAPPO",
    "IQL",
    "MADDPG",
    "MASAC",
    "PPO",
    "QMIX",
    "VDN",
    "Absorbed",
    "ActionHead",
    "Algorithm",
    "BadInputError",
    "ByClass",
    "Callback",
    "Channel",
    "Config",
    "Context",
    "Critic",
    "DownpourTrainer",
    "Encoder",
    "HetNet",
    "HogwildTrainer",
    "Inbox",
    "Message",
    "Method",
    "MultiProcessTrainer",
    "MultiProcessWorker",
    "Policy",
    "Run",
    "RunStopped",
    "Trainer",
    "TrainingError",
    "Update",
    "WarehouseTrainer",
    "check_env",
    "evaluate_policy",
    "fit",
    "load_agent",
    "load_policy",
    "run_sweep",
    "worker_info",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(
        __name__,
        {
            "deployment.in_torch": ["load_agent"],
            "evaluation.episodes": ["evaluate_policy"],
            "evaluation.policy": ["Policy", "load_policy"],
            "experiments.sweeping": ["run_sweep"],
            "learning.algorithms.a2c": ["A2C"],
            "learning.algorithms.algorithm": ["Algorithm"],
            "learning.algorithms.happo": ["HAPPO"],
            "learning.algorithms.iql": ["IQL"],
            "learning.algorithms.maddpg": ["MADDPG"],
            "learning.algorithms.masac": ["MASAC"],
            "learning.algorithms.ppo": ["PPO"],
            "learning.algorithms.qmix": ["QMIX"],
            "learning.algorithms.vdn": ["VDN"],
            "learning.trainer": ["Trainer"],
            "learning.updates": ["Update"],
            "parallel.process": ["MultiProcessWorker"],
            "parallel.strategies.downpour": ["DownpourTrainer"],
            "parallel.strategies.hogwild": ["HogwildTrainer"],
            "parallel.strategies.sync": ["MultiProcessTrainer"],
            "parallel.strategies.warehouse": ["WarehouseTrainer"],
            "policies.by_class": ["ByClass"],
            "policies.channel.messages": ["Absorbed", "Inbox", "Message"],
            "policies.channel.released": ["Channel"],
            "policies.critics.critic": ["Critic"],
            "policies.encoders": ["Encoder"],
            "policies.heads": ["ActionHead"],
            "policies.methods.hetnet": ["HetNet"],
            "policies.methods.method": ["Context", "Method"],
            "settings.config": ["Config"],
            "training.callbacks": ["Callback"],
            "training.checks": ["check_env"],
            "training.fit": ["Run", "fit"],
        },
    )
