import os
import signal
import threading
import time
from contextlib import suppress

import psutil
import pytest
import torch

import hetnet
from hetnet.distributed.pool import WorkerPool
from processes import TINY, gone
from toy_trainers import Regression, plain_training

pytestmark = pytest.mark.usefixtures("fast_worker_starts")
MB = 2**20


def train(maker, epochs, **settings):
    """The trained object, its first weights, and each epoch's stat."""
    with hetnet.MultiProcessTrainer(hetnet.Config(**{"nprocesses": 3} | settings), maker) as trainer:
        start = trainer.trainer.weight.detach().clone()
        stats = [trainer.train_batch(epoch)[0] for epoch in range(epochs)]
    return trainer.trainer, start, stats


def only(rank, when, act):
    """A maker whose first worker of that rank calls `act` in that epoch."""

    def maker():
        info = hetnet.worker_info()
        return Regression(lambda epoch: act() if (info.rank, info.restarts, epoch) == (rank, 0, when) else None)

    return maker


@pytest.fixture
def frozen_workers_run_out(monkeypatch):
    """Their patience is all but spent at once. A short worker_timeout would also catch those that are merely busy."""
    arrivals = WorkerPool._arrivals

    def hastened(pool, slots, seconds):
        for worker in (pool.workers[slot] for slot in slots):
            with suppress(psutil.NoSuchProcess):
                if worker.process and psutil.Process(worker.process.pid).status() == psutil.STATUS_STOPPED:
                    worker.patience = min(worker.patience, 1)
        return arrivals(pool, slots, seconds)

    monkeypatch.setattr(WorkerPool, "_arrivals", hastened)


def test_three_workers_apply_the_gradient_of_one_process():
    trained, start, stats = train(Regression, 5)
    torch.testing.assert_close(trained.params, plain_training(start, [[0, 1, 2]] * 5).params, atol=1e-12, rtol=0)
    assert [stat["num_steps"] for stat in stats] == [3 + 5 + 7] * 5 and stats[0]["ranks"] == [0, 1, 2]
    assert len({draw for stat in stats for draw in stat["draws"]}) == 15


def test_a_parameter_that_nobody_touched_is_left_alone():
    trained, _, _ = train(Regression, 2)
    assert trained.late.grad is None and trained.late.tolist() == [1, 1]


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
@pytest.mark.sampled(1)
def test_the_same_seed_gives_the_same_weights(algo):
    def weights(seed):
        config = hetnet.Config(**TINY | {"nprocesses": 3}, algo=algo, seed=seed, total_steps=128)
        return torch.cat([own.flatten() for own in hetnet.fit(config).policy.trained.weights.values()])

    first = weights(1)
    assert torch.equal(first, weights(1)) and not torch.equal(first, weights(2))


@pytest.mark.parametrize("rank", [0, 1])
def test_a_brief_allocation_shows_in_that_workers_peak_alone(rank):
    def allocate():
        torch.ones(200 * MB // 4)

    with hetnet.MultiProcessTrainer(hetnet.Config(nprocesses=3), only(rank, 4, allocate)) as trainer:
        *_, (before, _), (during, gpu), (after, _) = (trainer.train_batch(epoch)[1:] for epoch in range(6))
    rise = [(peak - usual) / MB for peak, usual in zip(during, before, strict=True)]
    assert rise == pytest.approx([200 * (own == rank) for own in range(3)], abs=15)
    assert after == pytest.approx(before, abs=15 * MB) and gpu == [0, 0, 0]


@pytest.mark.parametrize(
    ("act", "told"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "was killed by SIGKILL"),
        (lambda: os.kill(os.getpid(), signal.SIGSEGV), "was killed by SIGSEGV"),
        (lambda: os.kill(os.getpid(), signal.SIGSTOP), "was silent past worker_timeout"),
        (lambda: os._exit(3), "exited with status 3"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_failed_worker_is_replaced_and_its_steps_do_not_count(act, told, caplog, frozen_workers_run_out):
    trained, start, stats = train(only(2, 1, act), 4)
    ranks = [[0, 1, 2], [0, 1], [0, 1, 2], [0, 1, 2]]
    torch.testing.assert_close(trained.params, plain_training(start, ranks).params, atol=1e-12, rtol=0)
    assert [stat["ranks"] for stat in stats] == ranks and stats[1]["num_steps"] == 8
    assert "worker 2" in caplog.text and told in caplog.text
    assert len({draw for stat in stats for draw in stat["draws"]}) == 11  # the new worker has its own stream


def test_a_half_written_row_is_never_applied():
    with hetnet.MultiProcessTrainer(hetnet.Config(nprocesses=2), only(1, 0, lambda: os._exit(1))) as trainer:
        start = trainer.trainer.weight.detach().clone()
        trainer.job.buffers["gradients"][1, :2] = 1e6
        trainer.train_batch(0)
    torch.testing.assert_close(trainer.trainer.params, plain_training(start, [[0]]).params)


def test_time_in_the_master_never_counts_against_a_worker(caplog, monkeypatch):
    def long_work(now=time.monotonic):
        monkeypatch.setattr(time, "monotonic", lambda: now() + 10**6)

    with hetnet.MultiProcessTrainer(hetnet.Config(nprocesses=2), only(0, 1, long_work)) as trainer:
        assert [trainer.train_batch(epoch)[0]["ranks"] for epoch in range(3)] == [[0, 1]] * 3 and not caplog.text


def test_past_max_restarts_the_error_has_the_traceback_and_nothing_is_left():
    trainer = hetnet.MultiProcessTrainer(hetnet.Config(nprocesses=3, max_restarts=0), only(1, 0, lambda: 1 / 0))
    workers = [psutil.Process(worker.process.pid) for worker in trainer.job.pool.workers[1:]]
    with pytest.raises(hetnet.TrainingError, match=r"(?s)worker 1 failed.*in compute_grad.*ZeroDivisionError"), trainer:
        trainer.train_batch(0)
    assert all(map(gone, workers))


def test_a_maker_that_fails_in_a_worker_ends_the_start():
    with pytest.raises(hetnet.TrainingError, match=r"(?s)while starting, worker 1.*IndexError"):
        train(lambda: [Regression][hetnet.worker_info().rank](), 1, nprocesses=2)


@pytest.mark.parametrize(
    "limit", [{"worker_max_batches": 2}, pytest.param({"worker_max_memory_mb": 1}, marks=pytest.mark.slow)]
)
def test_retiring_workers_loses_no_update(limit, caplog):
    class Named(Regression):
        def compute_grad(self, epoch):
            return super().compute_grad(epoch) | {"pids": [os.getpid()]}

    trained, start, stats = train(Named, 4, nprocesses=2, max_restarts=0, **limit)
    torch.testing.assert_close(trained.params, plain_training(start, [[0, 1]] * 4).params, atol=1e-12, rtol=0)
    pids = {pid for stat in stats for pid in stat["pids"]}
    assert len(pids) == (4 if "worker_max_batches" in limit else 8) and os.getpid() not in pids and not caplog.text


def test_a_gradient_that_is_not_finite_is_never_applied():
    trained, start, _ = train(only(1, 1, lambda: float("nan")), 3)
    torch.testing.assert_close(trained.params, plain_training(start, [[0, 1, 2], [], [0, 1, 2]]).params)
    with pytest.raises(hetnet.TrainingError, match="not finite in 10 batches"):
        train(lambda: Regression(lambda epoch: float("inf")), 20, nprocesses=1)


def test_a_saved_state_carries_a_users_trainer_on_exactly():
    config = hetnet.Config(nprocesses=2)
    with hetnet.MultiProcessTrainer(config, Regression) as first:
        first.train_batch(2)
        torch.save(first.state_dict(), "state.pt")
        expected = first.train_batch(3)[0]
    with hetnet.MultiProcessTrainer(config.replace(seed=5), Regression) as second:
        second.load_state_dict(torch.load("state.pt", weights_only=True))
        assert second.train_batch(3)[0] == expected
    torch.testing.assert_close(first.trainer.params, second.trainer.params, atol=0, rtol=0)


def test_workers_see_the_present_environment_use_one_thread_and_may_have_children(monkeypatch):
    class Reporting(Regression):
        def compute_grad(self, epoch):
            import multiprocessing

            return {
                "seen": [(os.environ["HETNET_TEST"], torch.get_num_threads(), multiprocessing.current_process().daemon)]
            }

    for value in "ab":
        monkeypatch.setenv("HETNET_TEST", value)
        assert train(Reporting, 1, nprocesses=2)[2][0]["seen"] == [(value, 1, False)] * 2


def test_a_run_on_one_machine_opens_no_network_port():
    with hetnet.DownpourTrainer(hetnet.Config(nprocesses=2, epoch_size=1), Regression) as trainer:
        trainer.train_batch(0)
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        assert len(family) > 2 and not [port for process in family for port in process.net_connections("inet")]


def test_a_bad_maker_is_explained():
    lock = threading.Lock()
    for maker, message in ((object, "without params, optimizer"), (lambda: lock and Regression(), "cannot be sent")):
        with pytest.raises(hetnet.BadInputError, match=message):
            hetnet.MultiProcessTrainer(hetnet.Config(nprocesses=2), maker)
