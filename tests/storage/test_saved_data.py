"""Whatever a run writes it can read, and nothing that it has written is lost."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import hetnet
from hetnet.storage import files
from hetnet.storage.checkpoints import find_checkpoint, numbered_checkpoints
from hetnet.storage.folder import read_metrics
from processes import TINY
from toy_callbacks import EachEpoch
from toy_envs import AnySpaces, Riddle

SETTINGS = TINY | {"run_dir": "run", "save_every": 1, "num_epochs": 3}


def test_with_only_the_best_left_a_resume_carries_on_from_it(caplog):
    before = hetnet.fit(**SETTINGS, best_metric="progress/updates:max").metrics
    for path in numbered_checkpoints(Path("run")):
        path.unlink()
    assert hetnet.load_policy("run").team
    after = hetnet.fit(resume="run", num_epochs=4).metrics
    assert after[:3] == before and len(after) == 4 and "taking best.pt" in caplog.text


def test_a_resume_from_the_best_is_exact_and_sets_the_later_metrics_aside():
    whole = hetnet.fit(**SETTINGS, best_metric="progress/updates:min")
    for path in numbered_checkpoints(Path("run")):
        path.unlink()
    torch.testing.assert_close(
        hetnet.fit(resume="run").policy.trained.weights, whole.policy.trained.weights, atol=0, rtol=0
    )
    Path("run/metrics_dropped.jsonl").replace("metrics.jsonl")
    assert read_metrics(Path()) == whole.metrics[1:]


def test_with_no_checkpoint_left_a_resume_is_refused():
    before = hetnet.fit(**SETTINGS).metrics
    shutil.rmtree("run/checkpoints")
    with pytest.raises(hetnet.BadInputError, match="checkpoints are gone"):
        hetnet.fit(resume="run")
    assert read_metrics(Path("run")) == before


def test_a_users_copies_are_neither_resumed_nor_pruned():
    hetnet.fit(**SETTINGS)
    names = {"step_64.pt", "step_best_2.pt", "step_0000000000000064 copy 2.pt"}
    oldest = numbered_checkpoints(Path("run"))[-1]
    copies = [shutil.copy(oldest, f"run/checkpoints/{name}") for name in names]
    assert find_checkpoint("run").progress["epoch"] == 3
    hetnet.fit(resume="run", num_epochs=5, keep_checkpoints=1)
    assert {path.name for path in Path("run/checkpoints").glob("step*")} == {*names, f"step_{320:016d}.pt"}
    assert [find_checkpoint(copy).progress["epoch"] for copy in copies] == [1, 1, 1]


@pytest.mark.parametrize("key", [np.str_("a"), np.int64(3)])
def test_numpys_names_and_numbers_are_read_back(key):
    space = spaces.Dict({key: spaces.Discrete(np.int32(2))})
    numpy = {"lrate": np.float32(0.01), "hid_size": np.int64(8), "classes": {np.str_("k"): [np.str_("agent_0")]}}
    hetnet.fit(env=lambda: AnySpaces(space, space), **SETTINGS | numpy)
    assert space.contains(hetnet.load_policy("run").act({"agent_0": {key: 1}})["agent_0"])


def stateful(state, loaded=None):
    class Stateful(Riddle):
        def state_dict(self):
            return {"inner": [state(self)]}

        def load_state_dict(self, saved):
            loaded.append(saved["inner"][0])

    return Stateful


def test_an_environments_arrays_come_back_as_arrays():
    state, loaded = {"grid": np.arange(6, dtype=np.uint16).reshape(2, 3).T, "names": np.array(["a", "bc"])}, []
    state |= {"rng": np.random.default_rng(0).bit_generator.state, "none": np.zeros((0, 2)), "x": np.float64(0.1)}
    for epochs in (1, 2):
        hetnet.fit(env=stateful(lambda _: state, loaded), **SETTINGS | {"num_epochs": epochs}, resume="auto")
    np.testing.assert_equal(loaded, [state])
    assert loaded[0]["grid"].dtype == np.uint16 and torch.load(numbered_checkpoints(Path("run"))[0], weights_only=True)


def test_a_state_that_could_not_be_read_back_is_refused_before_training():
    with pytest.raises(hetnet.BadInputError, match=r"state_dict\(\)\['inner'\]\[0\] is a Generator"):
        hetnet.fit(env=stateful(lambda _: np.random.default_rng()), **SETTINGS)
    assert not Path("run").exists()


def test_a_state_that_turns_unreadable_later_costs_only_itself(caplog):
    hetnet.fit(env=stateful(lambda env: None if env.num_envs == 2 else Path()), **SETTINGS)
    assert find_checkpoint("run").progress["epoch"] == 3 and "without the workers'" in caplog.text


def fill_disk(monkeypatch, where):
    def fsync(descriptor, real=os.fsync):
        if where in str(Path(f"/proc/self/fd/{descriptor}").resolve().relative_to(Path.cwd())):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor)

    monkeypatch.setattr(files.os, "fsync", fsync)


def test_the_curves_outlast_a_resume_that_cannot_write_them_again(monkeypatch):
    hetnet.fit(**SETTINGS)
    before = {path: path.read_bytes() for path in Path("run").glob("*tfevents*")}
    fill_disk(monkeypatch, ".hetnet.")
    with pytest.raises(hetnet.TrainingError, match="disk is full"):
        hetnet.fit(resume="run", num_epochs=4)
    assert {path: path.read_bytes() for path in Path("run").glob("*tfevents*")} == before != {}


@pytest.mark.parametrize("where", ["checkpoints", "metrics"])
def test_a_full_disk_says_so_and_the_last_checkpoint_stays_good(where, monkeypatch):
    def fill(line):
        if line["epoch"] == 2:  # a callback runs before its epoch's line and checkpoint are written
            fill_disk(monkeypatch, where)

    with pytest.raises(hetnet.TrainingError, match="disk is full"):
        hetnet.fit(**SETTINGS, keep_checkpoints=1, callbacks=[EachEpoch(fill)])
    assert find_checkpoint("run").progress["epoch"] == 1
    assert not list(Path("run/checkpoints").glob(".*"))
