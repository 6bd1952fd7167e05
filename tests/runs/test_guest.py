"""`fit` inside someone else's program."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import hetnet
from hetnet.distributed.job import worker_infos
from processes import TINY, run
from toy_callbacks import EachEpoch
from toy_envs import Constant


class Noisy(Constant):
    """Draws from every global stream."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation + np.float32(np.random.rand()), random.random() + torch.rand(()).item() + action, *rest


def weights(**settings):
    return hetnet.fit(
        **TINY | {"total_steps": 192, "eval_episodes": 2, "comm_passes": 1} | settings
    ).policy.trained.weights


def test_the_callers_random_streams_are_left_alone():
    def draws(between):
        torch.manual_seed(5), np.random.seed(5), random.seed(5)
        between()
        return torch.rand(()).item(), np.random.rand(), random.random()

    assert draws(lambda: weights(env=Noisy, eval_every=1)) == draws(lambda: None)


def test_two_runs_in_threads_give_what_each_gives_alone():
    in_step, cases = threading.Barrier(2), [{"seed": 1}, {"seed": 2, "nprocesses": 2}]
    with ThreadPoolExecutor() as threads:
        runs = [
            threads.submit(weights, env=Noisy, eval_every=1, callbacks=[EachEpoch(lambda _: in_step.wait(200))], **case)
            for case in cases
        ]
    for together, case in zip(runs, cases, strict=True):
        torch.testing.assert_close(together.result(), weights(env=Noisy, **case), atol=0, rtol=0)


def test_on_vmas_evaluating_does_not_change_what_is_trained():
    both = (weights(env="vmas/simple_spread", env_args={"max_steps": 3}, eval_every=every) for every in (0, 1))
    torch.testing.assert_close(*both, atol=0, rtol=0)


@pytest.mark.slow
def test_workers_start_with_a_socket_timeout_many_files_a_long_tmpdir_and_inside_a_pool(tmp_path):
    (deep := tmp_path / ("d" * 100)).mkdir()
    Path("script.py").write_text(
        "import multiprocessing, socket, hetnet\n"
        "socket.setdefaulttimeout(60)\n"
        "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (2000, 2000))\n"
        "files = [open(__file__) for _ in range(1100)]\n"
        f"def train(seed): return len(hetnet.fit(**{TINY | {'nprocesses': 2}}, num_epochs=2, max_restarts=0).metrics)\n"
        "first = train(0)\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool: print(first, *pool.map(train, [1]))\n"
    )
    result = run("script.py", env={"TMPDIR": str(deep)})
    assert result.stdout.endswith("2 2\n") and not result.stderr, result.stderr


@pytest.mark.parametrize(("hosts", "workers", "gpus"), [("aa", 2, 2), ("abab", 1, 2), ("aab", 4, 4), ("aaaa", 2, 8)])
def test_masters_on_one_computer_take_different_gpus(hosts, workers, gpus):
    homes = [(host, os.environ.get("CUDA_VISIBLE_DEVICES")) for host in hosts]
    masters = [SimpleNamespace(rank=rank, count=len(hosts), gather=lambda _: homes) for rank in range(len(hosts))]
    on_a = [master for master in masters if hosts[master.rank] == "a"]
    taken = [[info.gpu_turn % gpus for info in worker_infos(master, workers)] for master in on_a]
    assert (
        len({first for first, *_ in taken}) == len(taken) and np.ptp(np.bincount(np.ravel(taken), minlength=gpus)) <= 1
    )
