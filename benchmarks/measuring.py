"""What the benchmarks share. Run them with nothing else busy: single timings vary by 30% even so."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

import hetnet
import hetnet_envs
from hetnet_envs.tasks import TASK_OPTIONS

# The model that the speed targets name.
A2C = {"algo": "a2c", "hid_size": 64, "memory": "gru", "comm_passes": 2}
PLAIN = {"num_envs": 512, "rollout_steps": 8, "optimizer": "adam", "lrate": 3e-3, "gamma": 0.9, "entr": 0.01}
PLAIN |= {"encoder_layers": 1, "normalize_observations": False, "critic": "per_agent", "critic_state": False}
PLAIN |= {"finite_horizon": False, "stagger": False, "novelty": 0, "dot_attention": False, "ppo_epochs": 1}
PLAIN_OUTSIDE = PLAIN | {"num_envs": 128, "gamma": 0.98, "ppo_epochs": 2, "encoder_layers": 2}
PLAIN_OUTSIDE |= {"normalize_observations": True, "critic": "separate", "critic_state": True}


def per_second(work: Callable[[], float], seconds: float) -> float:
    """`work` returns how much it did."""
    began, done = time.perf_counter(), 0.0
    while (elapsed := time.perf_counter() - began) < seconds:
        done += work()
    return done / elapsed


def gflops(seconds: float = 1.0) -> float:
    """Of a 2048 x 2048 float32 matrix product on one thread."""
    torch.set_num_threads(1)
    matrix = torch.randn(2048, 2048)
    return per_second(lambda: (matrix @ matrix).numel() * 2 * 2048 / 1e9, seconds)


def task_speed(name: str, num_envs: int, options: Mapping[str, object]) -> float:
    """Steps a second of a built-in task alone, in plain torch, with restarts. Training runs it as kernels."""
    env = hetnet_envs.make(name, num_envs, options=options)
    env.reset(0)

    def step() -> int:
        env.step([torch.randint(kind.action_space.n, (num_envs, len(kind.agents), 1)) for kind in env.team.classes])
        return num_envs

    return per_second(step, 1)


def training(**settings: object) -> hetnet.MultiProcessTrainer:
    """With the plain learner unless a preset is named, so that a change of the defaults does not change the work."""
    plain = PLAIN if settings.get("env_name", "predator_capture") in TASK_OPTIONS else PLAIN_OUTSIDE
    known = {name: value for name, value in plain.items() if name in hetnet.Config.model_fields}  # for `beside.py`
    config = hetnet.Config(
        **({} if "config" in settings else known) | {"nprocesses": 1, "total_steps": 10**9} | settings
    )
    return hetnet.MultiProcessTrainer(config, lambda: hetnet.Trainer(config))


def speed_of(trainer: hetnet.MultiProcessTrainer, seconds: float) -> float:
    """Whole-training steps a second, after two batches of warming up."""
    trainer.train_batch(0), trainer.train_batch(0)
    return per_second(lambda: trainer.train_batch(0)[0]["num_steps"], seconds)


def training_speed(seconds: float = 3.0, **settings: object) -> float:
    with training(**settings) as trainer:
        return speed_of(trainer, seconds)


def alternate(measures: Mapping[str, Callable[[], float]], repeats: int = 3) -> dict[str, float]:
    """The median of each measure, taken in turns so that a slow spell hits all alike."""
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(repeats)]
    return {name: statistics.median(taken[name] for taken in rounds) for name in measures}
