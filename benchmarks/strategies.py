"""The strategies with one slow worker of four, and the cost of one exchange."""

import statistics
import time
from functools import partial

import torch

import hetnet
from measuring import alternate, per_second

STRATEGIES = [hetnet.MultiProcessTrainer, hetnet.HogwildTrainer, hetnet.DownpourTrainer, hetnet.WarehouseTrainer]


class Sleeper:
    """Its batches are pure sleep, so that four workers do not compete for two cores. Rank 1 is five times slower."""

    def __init__(self, size: int, seconds: float) -> None:
        self.params = [torch.nn.Parameter(torch.zeros(size))]
        self.optimizer = torch.optim.SGD(self.params, lr=0.1)
        self.seconds = seconds * (5 if hetnet.worker_info().rank == 1 else 1)
        self.gradient = torch.ones(size)

    def run_batch(self, epoch: int) -> tuple[None, dict[str, int]]:
        time.sleep(self.seconds)
        return None, {"num_steps": 1}

    def compute_grad(self, batch: None) -> dict[str, float]:
        self.params[0].grad = self.gradient
        return {}


def batches_per_second(strategy: type, workers: int, size: int, sleep: float, seconds: float) -> float:
    with strategy(hetnet.Config(nprocesses=workers), partial(Sleeper, size, sleep)) as trainer:
        return per_second(lambda: trainer.train_batch(0)[0]["num_steps"], seconds)


def exchange_ms(workers: int, size: int) -> float:
    """One whole lockstep update with no work in it."""
    with hetnet.MultiProcessTrainer(hetnet.Config(nprocesses=workers), partial(Sleeper, size, 0)) as trainer:
        return 1e3 / statistics.median(
            per_second(lambda: trainer.train_batch(0)[0]["num_steps"] / workers, 0.2) for _ in range(3)
        )


if __name__ == "__main__":
    speeds = alternate({kind.__name__: partial(batches_per_second, kind, 4, 100_000, 0.05, 1.5) for kind in STRATEGIES})
    for name, speed in speeds.items():
        print(f"{name}: {speed:.1f} batches/s, {speed / speeds['MultiProcessTrainer']:.1f} times sync")
    for size in (10**5, 10**6, 10**7):
        costs = (f"{workers} workers {exchange_ms(workers, size):.1f} ms" for workers in (2, 4, 8))
        print(f"{size:,} parameters: {', '.join(costs)}")
