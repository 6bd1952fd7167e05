# The public names. lazy_loader reads this file, and so do type checkers.
from .algorithms.a2c import A2C as A2C
from .algorithms.algorithm import Algorithm as Algorithm
from .algorithms.happo import HAPPO as HAPPO
from .algorithms.iql import IQL as IQL
from .algorithms.maddpg import MADDPG as MADDPG
from .algorithms.masac import MASAC as MASAC
from .algorithms.ppo import IPPO as IPPO, MAPPO as MAPPO, PPO as PPO
from .algorithms.qmix import QMIX as QMIX
from .algorithms.updates import Update as Update
from .algorithms.vdn import VDN as VDN
from .analysis.measuring import analyze_policy as analyze_policy
from .communication.interventions import Messages as Messages
from .communication.messages import Absorbed as Absorbed, Inbox as Inbox, Message as Message
from .communication.methods.hetnet import HetNet as HetNet
from .communication.methods.method import Context as Context, Method as Method
from .deployment.in_torch import load_agent as load_agent
from .distributed.process import MultiProcessWorker as MultiProcessWorker
from .distributed.strategies.downpour import DownpourTrainer as DownpourTrainer
from .distributed.strategies.hogwild import HogwildTrainer as HogwildTrainer
from .distributed.strategies.sync import MultiProcessTrainer as MultiProcessTrainer
from .distributed.strategies.warehouse import WarehouseTrainer as WarehouseTrainer
from .evaluation.episodes import evaluate_policy as evaluate_policy
from .evaluation.policy import Policy as Policy, load_policy as load_policy
from .experiments.sweeping import run_sweep as run_sweep
from .layers.by_class import ByClass as ByClass
from .networks.critics.critic import Critic as Critic
from .networks.encoders import Encoder as Encoder
from .networks.heads import ActionHead as ActionHead
from .rollouts.reward_terms import RewardTerm as RewardTerm
from .runs.callbacks import Callback as Callback
from .runs.checks.environment import check_env as check_env
from .runs.fit import Run as Run, fit as fit
from .runs.trainer import Trainer as Trainer
from .settings.config import Config as Config
from .system.errors import BadInputError as BadInputError, RunStopped as RunStopped, TrainingError as TrainingError
from .system.identity import worker_info as worker_info
