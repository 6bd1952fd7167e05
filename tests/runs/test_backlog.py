"""Evaluating, saving and logging in the background leave the same run folder as doing them at once."""

import threading

import pytest
import torch

import hetnet
from hetnet.runs.backlog import Backlog
from hetnet.runs.evaluating import Evaluator
from hetnet.storage.checkpoints import find_checkpoint
from processes import TINY


def test_work_is_done_in_order_and_none_after_an_error():
    backlog, done, may_go = Backlog(), [], threading.Event()
    for work in (may_go.wait, lambda: done.append(1), lambda: done.append(2), lambda: 1 / 0, lambda: done.append(3)):
        backlog.add(work)
    assert not done
    may_go.set()
    with pytest.raises(ZeroDivisionError):
        backlog.finish()
    with pytest.raises(ZeroDivisionError):
        backlog.add(list)
    backlog.close()
    assert done == [1, 2]


def test_a_run_evaluated_in_the_background_equals_one_that_waits(monkeypatch):
    begun, begin = [], Evaluator.begin
    monkeypatch.setattr(Evaluator, "begin", lambda self, epoch: begun.append(epoch) or begin(self, epoch))
    settings = TINY | {"nprocesses": 2, "num_epochs": 4, "eval_every": 1, "eval_episodes": 8, "save_every": 1}
    waiting = hetnet.fit(**settings, callbacks=[hetnet.Callback()])  # a callback must see each epoch's evaluation
    assert not begun
    apart = hetnet.fit(**settings)
    assert begun == [1, 2, 3]
    for name in ("epoch", "eval", "policy_loss"):
        assert [line[name] for line in apart.metrics] == [line[name] for line in waiting.metrics]
    for best in (True, False):
        ours, theirs = (find_checkpoint(run.dir, best=best) for run in (apart, waiting))
        assert ours.progress["epoch"] == theirs.progress["epoch"]
        torch.testing.assert_close(ours.weights, theirs.weights, atol=0, rtol=0)
