import itertools
import math
import os
import random
import tempfile
from pathlib import Path

import pytest
import torch

import hetnet
from hetnet.distributed.strategies.downpour import DownpourServer
from hetnet.distributed.strategies.warehouse import WarehouseServer
from processes import TINY, wait_for
from toy_trainers import Counter, Regression, plain_training

pytestmark = pytest.mark.usefixtures("fast_worker_starts")
SERVED = [hetnet.DownpourTrainer, hetnet.WarehouseTrainer]


def vector(*values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize(
    "make", [lambda start: DownpourServer(start, 1, 2), lambda start: WarehouseServer(start, 2, 3)]
)
def test_the_server_holds_the_start_plus_every_push_in_any_order(make):
    for seed in range(30):
        rng, server, total = random.Random(seed), make(vector(100)), 100
        for slot in range(3):
            server.join(slot)
        for push in range(40):
            server.report(rng.choices(range(3), [8, 3, 1])[0], vector(2**push))
            total += 2**push
            assert server.parameters().item() == total


def test_the_warehouse_answers_with_what_the_worker_has_not_seen():
    server = WarehouseServer(vector(0), versions=4, average_every=100)
    server.join(0), server.join(1)
    answers = [server.report(slot, vector(push)) for slot, push in ((0, 1), (0, 2), (1, 4), (0, 8), (1, 16), (1, 32))]
    assert [(own.kind, own.values.item()) for own in answers] == [("change", own) for own in (0, 0, 3, 4, 8, 0)]


def test_a_worker_out_of_the_window_gets_the_whole_model_and_the_current_version():
    server = WarehouseServer(vector(0), versions=2, average_every=100)
    server.join(0), server.join(1)
    for _ in range(3):
        server.report(0, vector(1))
    answer = server.report(1, vector(10))
    assert (answer.kind, answer.values.item(), len(server._sums)) == ("whole", 13, 2)
    assert server.report(1, vector(0)).kind == "change" and server.version == 4


def test_averaging_gives_every_replica_the_true_mean():
    server = WarehouseServer(vector(0), versions=4, average_every=2)
    for slot in range(3):
        server.join(slot)
    server.report(0, vector(3))  # replica 0 is at 3
    server.report(1, vector(6))  # replica 1 is at 9, and replica 2 still at 0
    answers = [server.report(slot, vector(push)) for slot, push in ((0, 12), (1, 0), (2, 1))]
    assert [(own.kind, own.values.item()) for own in answers] == [("whole", 8), ("whole", 8), ("whole", 8 + 1)]


@pytest.mark.parametrize("strategy", SERVED)
@pytest.mark.parametrize("more", [{}, pytest.param({"worker_max_batches": 5}, marks=pytest.mark.slow)])
def test_real_workers_deliver_every_change_once(strategy, more):
    config = hetnet.Config(nprocesses=3, epoch_size=7, n_push=3, n_pull=2, versions=2, average_every=3, **more)
    with strategy(config, Counter) as trainer:
        stats = [trainer.train_batch(epoch)[0] for epoch in range(2)]
        assert (-trainer.trainer.params[0]).tolist() == sum(stat["by_rank"] for stat in stats).tolist()
    assert [stat["num_steps"] for stat in stats] == [21, 21]


@pytest.mark.parametrize(("n_push", "n_pull"), [(1, 1), (3, 2)])
def test_downpour_with_one_worker_is_plain_training(n_push, n_pull):
    """With (3, 2), a pull that lost the unpushed change would show."""
    config = hetnet.Config(nprocesses=1, epoch_size=4, n_push=n_push, n_pull=n_pull)

    class Counting(Regression):
        epochs = itertools.count()

        def run_batch(self, epoch):
            return super().run_batch(next(self.epochs))

    with hetnet.DownpourTrainer(config, Counting) as trainer:
        start = trainer.trainer.weight.detach().clone()
        trainer.train_batch(0), trainer.train_batch(1)
    torch.testing.assert_close(trainer.trainer.params, plain_training(start, [[0]] * 8).params, atol=1e-12, rtol=0)


@pytest.mark.parametrize("strategy", [hetnet.HogwildTrainer, *SERVED])
def test_batches_go_to_free_workers_and_a_killed_one_costs_none(strategy, caplog):
    def trouble(epoch):
        info = hetnet.worker_info()
        if (info.rank, info.restarts, epoch) == (1, 0, 1):
            os._exit(1)
        if epoch == 2 and info.rank == 2:  # its one batch lasts until the others have had the rest
            wait_for(lambda: len(list(Path().glob("batch*"))) == 29)
        elif epoch == 2:
            os.close(tempfile.mkstemp(prefix="batch", dir=".")[0])

    with strategy(hetnet.Config(nprocesses=3, epoch_size=10), lambda: Counter(trouble)) as trainer:
        stats = [trainer.train_batch(epoch)[0] for epoch in range(3)]
    assert [stat["num_steps"] for stat in stats] == [30] * 3 and "worker 1 exited" in caplog.text
    assert stats[2]["by_rank"][2] == 1


def test_a_hogwild_write_does_not_reach_a_backward_pass_under_way():
    class Watching(Counter):
        batches = 0

        def compute_grad(self, batch):
            before, self.batches = self.params[0].detach().clone(), self.batches + 1
            Path(f"rank{self.info.rank}_batch{self.batches}").touch()
            # Worker 0 finishes a batch, and so writes, while worker 1 is in the middle of its first.
            wait_for(Path("rank0_batch2" if self.info.rank else "rank1_batch1").exists)
            super().compute_grad(batch)
            return {"disturbed": int(not torch.equal(before, self.params[0]))}

    with hetnet.HogwildTrainer(hetnet.Config(nprocesses=2, epoch_size=2), Watching) as trainer:
        assert trainer.train_batch(0)[0]["disturbed"] == 0 and trainer.trainer.params[0].all()


@pytest.mark.parametrize(
    ("schedule", "rate"),
    [
        (None, lambda done: 1),
        ("linear", lambda done: 1 - done / 8),
        ("cosine", lambda done: (1 + math.cos(math.pi * done / 8)) / 2),
        ("inverse_power", lambda done: 1 / (done + 1) ** 0.6),
    ],
)
def test_schedules_follow_one_count_over_all_workers(schedule, rate):
    config = hetnet.Config(nprocesses=2, epoch_size=1, total_steps=8, lr_schedule=schedule)
    with hetnet.DownpourTrainer(config, Counter) as trainer:
        for epoch in range(4):
            trainer.train_batch(epoch)
    assert (-trainer.trainer.params[0]).tolist() == pytest.approx([sum(map(rate, (0, 2, 4, 6)))] * 2)


def test_hogwild_with_one_process_says_so_and_uses_sync(caplog):
    with hetnet.HogwildTrainer(hetnet.Config(nprocesses=1), Counter) as trainer:
        assert trainer.train_batch(0)[0]["num_steps"] == 1 and "sync" in caplog.text


@pytest.mark.parametrize("strategy", ["hogwild", "downpour", "warehouse"])
@pytest.mark.sampled(1)
def test_a_run_resumes_and_reports_each_workers_updates(strategy):
    run = hetnet.fit(hetnet.Config(**TINY | {"nprocesses": 2}, strategy=strategy, num_epochs=2))
    lines = hetnet.fit(hetnet.Config(resume=run.dir, num_epochs=4)).metrics
    assert [(line["env_steps"], line["updates"]) for line in lines] == [(64 * n, 16 * n) for n in range(1, 5)]
    assert sum(lines[-1]["worker_updates"]) == 16 and len(lines[-1]["staleness"]) == len(lines[-1]["cpu_peak_mb"]) == 2
