import threading
from functools import partial

import pytest
import torch

import hetnet
import hetnet_envs
from games import Meeting
from hetnet.system import watchdog
from processes import TINY

SHORT = TINY | {"total_steps": 96, "threaded_envs": True}


def test_environments_step_concurrently_each_in_its_own_thread():
    closed = []
    env = hetnet_envs.make(partial(Meeting, threading.Barrier(5), closed=closed), 5, threaded=True)
    env.reset(0)
    for _ in range(4):
        env.step([torch.zeros(5, 1, 1)])
    env.close()
    assert closed == [True] * 5


def test_threads_change_nothing_that_is_learned():
    runs = [hetnet.fit(env=Meeting, **SHORT | {"threaded_envs": threaded}) for threaded in (False, True)]
    torch.testing.assert_close(*(run.policy.trained.weights for run in runs), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("raise", Exception, "division by zero"),
        ("exit", hetnet.TrainingError, r"called sys.exit\(3\)"),
        ("hang", hetnet.TrainingError, r"(?s)stalled.*in hang"),
    ],
)
def test_a_fault_in_a_thread_is_reported_and_the_run_is_saved(fault, error, message):
    class Hastened(Meeting):
        """A short worker_timeout would also catch a machine that is merely busy."""

        def hang(self):
            watchdog._watches[threading.main_thread().ident].timeout = 0.5
            watchdog._watches[threading.main_thread().ident].patience = 0.5
            release.wait()

    release, closed = threading.Event(), []
    with pytest.raises(error, match=message):
        hetnet.fit(
            env=lambda: Hastened(fault=fault, closed=closed), run_dir="run", **SHORT | {"num_envs": 2, "minibatches": 1}
        )
    release.set()
    assert len(closed) == 2 + 2 and hetnet.load_policy("run").config.threaded_envs
