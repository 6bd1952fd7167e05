"""An algorithm's defaults belong to its class."""

import pytest

import hetnet
from hetnet.settings.plugins import KINDS, find_plugin
from sweep_files import read_trials

QUICK = {"total_steps": 32, "num_envs": 2, "hid_size": 4, "nprocesses": 1, "eval_every": 0}


class Same(hetnet.QMIX):
    pass


class Fresh(Same):
    defaults = {"replay_steps": 0, "gamma": 0.5}  # noqa: RUF012


class Patient(Fresh):
    defaults = {"gamma": 0.75}  # noqa: RUF012


@pytest.mark.parametrize("name", KINDS["algo"].built_in)
@pytest.mark.parametrize(
    "others", [{}, {"env_name": "CartPole-v1"}, {"model": "independent"}, {"config": "pcp"}], ids=str
)
def test_an_empty_subclass_has_every_setting_of_its_parent(name, others):
    child = type("Child", (find_plugin("algo", name),), {})
    inherited = hetnet.Config(**others).naming(algo=child).with_class_defaults(child)
    assert inherited.saved() | {"algo": name} == hetnet.Config(**others, algo=name).saved()


def test_a_subclass_adds_its_own_under_those_that_the_user_gives():
    config = hetnet.fit(algo="test_class_defaults:Patient", env_name="CartPole-v1", minibatches=2, **QUICK).config
    assert (config.gamma, config.replay_steps, config.ppo_epochs, config.minibatches) == (0.75, 0, 1, 2)


def test_a_saved_run_keeps_its_settings_when_the_class_changes_and_imports_nothing(monkeypatch):
    run = hetnet.fit(algo=Fresh, **QUICK)
    monkeypatch.setattr(Fresh, "defaults", {"gamma": 0.1, "entr": 0.3})
    resumed = hetnet.fit(resume=run.dir, algo=Fresh, total_steps=64).config
    again = hetnet.fit(run.dir / "config.yaml").config
    assert (resumed.gamma, resumed.entr) == (again.gamma, again.entr) == (0.5, 0.01)
    assert hetnet.Config.from_saved(run.config.saved() | {"algo": "nowhere:Nothing"}).with_class_defaults().gamma == 0.5


def test_loading_another_algorithms_weights_and_sweeps_take_them_too():
    first = hetnet.fit(env_name="CartPole-v1", **QUICK)
    assert hetnet.fit(load=first.dir, algo=Same, **QUICK).config.replay_steps == 100_000
    [trial] = read_trials({"base": {"env_name": "CartPole-v1", "algo": "test_class_defaults:Same"}})
    assert trial.config.replay_steps == 100_000
    rows = [{"algo": "qmix"}, {"algo": "test_class_defaults:Same"}]
    parent, child = (trial.config.saved() for trial in read_trials({"base": {"config": "pcp"}, "trials": rows}))
    assert child | {"algo": "qmix"} == parent


def test_a_default_that_is_no_setting_is_named():
    with pytest.raises(hetnet.BadInputError, match=r"defaults of .*Mine .lr."):
        hetnet.fit(algo=type("Mine", (Same,), {"defaults": {"lr": 0.1}}), **QUICK)
