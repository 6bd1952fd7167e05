"""Whatever a plug-in keeps or reads, recording changes nothing and all workers agree, or the run is refused."""

import itertools
import random
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import hetnet
from hetnet.algorithms import ppo
from hetnet.compiler.python_state import PythonState
from processes import TINY

SHORT = TINY | {"total_steps": 160, "epoch_size": 1, "rollout_steps": 4, "comm_passes": 1, "minibatches": 1}
SHORT |= {"optimizer": "sgd", "lrate": 0.05, "env_name": "predator_prey", "dim": 3}
GLOBALS = {}


class Knob:
    """Where a plug-in may hold a number."""

    def __init__(self, place):
        self.place = place

    def make(self, owner):
        owner.number, owner.table, owner.nested = 1.0, {"number": 1.0}, [SimpleNamespace(number=1.0)]
        owner.array = np.ones(1)
        owner.register_buffer("buffer", torch.ones(()))
        type(owner).shared = GLOBALS["number"] = 1.0

    def get(self, owner):
        return {
            "attribute": owner.number,
            "dict": owner.table["number"],
            "nested": owner.nested[0].number,
            "array": float(owner.array[0]),
            "buffer": owner.buffer.clone(),
            "class": type(owner).shared,
            "global": GLOBALS["number"],
        }[self.place]

    def put(self, owner, value):
        match self.place:
            case "attribute":
                owner.number = value
            case "dict":
                owner.table["number"] = value
            case "nested":
                owner.nested[0].number = value
            case "array":
                owner.array[0] = value
            case "buffer":
                owner.buffer.fill_(value)
            case "class":
                type(owner).shared = value
            case "global":
                GLOBALS["number"] = value


PLACES = ["attribute", "dict", "nested", "array", "buffer", "class", "global"]
HOSTS = ["model", "algo", "reward_terms"]
# How the number changes: never, by the plug-in itself, by a callback, or as a named scalar.
NEVER_REFUSED = ["constant", "schedule", "run.set", "progress"]
MANNERS = [*NEVER_REFUSED, "counts", "counts_slowly", "callback"]


def draw_run(host, place, manner, recordable):
    """The settings of a run whose plug-in weighs a term by a number, and logs that number as `seen`."""
    knob = Knob(place)

    def weight(self):
        if manner in ("schedule", "run.set", "progress"):
            return self.scalars["progress" if manner == "progress" else "beta"]
        if manner.startswith("counts"):
            knob.put(self, knob.get(self) + 1 / 64)
        value = knob.get(self)
        return 1.0 + (value > 1.02) if manner == "counts_slowly" else value

    class Method(hetnet.Method):
        def __init__(self, team, settings):
            super().__init__(team, settings)
            self.speak = nn.Linear(self.hid_size, self.hid_size)
            knob.make(self)

        def emit(self, features, context):
            message, beta = self.speak(features), weight(self)
            return hetnet.Message(message, losses={"size": beta * message.square().mean(-1)}, figures={"seen": beta})

        def absorb(self, features, inbox, context):
            return features + inbox.mean()

    class Algorithm(hetnet.PPO):
        def __init__(self, *parts):
            super().__init__(*parts)
            knob.make(self)

        def update(self, batch):
            update, beta = super().update(batch), weight(self)
            return update._replace(weights={"value_loss": beta}, figures={"seen": beta})

    class Term(hetnet.RewardTerm):
        def __init__(self, team, settings):
            super().__init__(team, settings)
            knob.make(self)

        def forward(self, rollout):
            return rollout.reward + weight(self)

    kind = {"model": Method, "algo": Algorithm, "reward_terms": Term}[host]
    kind.recordable = recordable

    class Turn(hetnet.Callback):
        def on_start(self, run):
            if manner == "run.set":
                run.set(beta=1)

        def on_epoch(self, run, line):
            if manner == "run.set":
                run.set(beta=1 + line["epoch"])
            elif manner == "callback" and line["epoch"] == 2:
                knob.put(next(part for part in run.trainer.algorithm.modules() if isinstance(part, kind)), 3.0)

    schedule = {"beta": "1:6"} if manner == "schedule" else {}
    return {host: [kind] if host == "reward_terms" else kind, "callbacks": [Turn], "schedule": schedule}


def seen(run):
    return [line["figures"].get("seen", line["figures"].get("reward_from_Term")) for line in run.metrics]


EXPECTED = {
    "constant": [1] * 5,
    "schedule": [1, 2, 3, 4, 5],
    "run.set": [1, 2, 3, 4, 5],
    "progress": [0, 0.2, 0.4, 0.6, 0.8],
    "callback": [1, 1, 3, 3, 3],
}


def draws(count):
    """Every manner comes up equally often, and every place under a callback."""
    chance, places = random.Random(count), itertools.cycle(PLACES)
    manners = [*MANNERS * count, *["callback"] * len(PLACES)]
    return [
        (chance.choice(HOSTS), next(places) if manner == "callback" else chance.choice(PLACES), manner)
        for manner in manners
    ]


@pytest.mark.parametrize(("host", "place", "manner"), draws(2))
def test_a_plugin_gives_the_same_weights_recorded_as_not_or_is_refused(host, place, manner):
    try:
        recorded = hetnet.fit(**SHORT, **draw_run(host, place, manner, recordable=True))
    except hetnet.BadInputError as refusal:
        if manner == "callback":  # a saved policy has its method's buffers, but none of its other attributes
            assert host == "model" and place != "buffer" and "saved policies would lack" in str(refusal)
        else:
            assert manner.startswith("counts") and "as it runs" in str(refusal)
        return
    plain = hetnet.fit(**SHORT, **draw_run(host, place, manner, recordable=False))
    assert recorded.metrics[-1]["compute"]["replays"] and not plain.metrics[-1]["compute"]["replays"]
    assert seen(recorded) == pytest.approx(EXPECTED.get(manner, seen(plain)), abs=1e-5)
    torch.testing.assert_close(recorded.policy.trained.weights, plain.policy.trained.weights, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("host", "place", "manner"), [draw for draw in draws(1) if draw[2] in EXPECTED])
@pytest.mark.sampled(6)
def test_every_worker_sees_the_same_number_or_the_run_is_refused(host, place, manner):
    """The logged mean is over both workers, so it is right only if each of them is."""
    settings = SHORT | {"nprocesses": 2} | draw_run(host, place, manner, recordable=host != "algo")
    if manner == "callback":
        with pytest.raises(hetnet.BadInputError, match=r"the callback Turn changed .*run\.set"):
            hetnet.fit(**settings)
    else:
        assert seen(hetnet.fit(**settings)) == pytest.approx(EXPECTED[manner], abs=1e-5)


def term(forward):
    return type("Mine", (hetnet.RewardTerm,), {"recordable": True, "forward": forward})


@pytest.mark.parametrize(
    ("number", "cause"),
    [
        (lambda self: time.perf_counter(), "two recordings differ"),
        (lambda self: torch.tensor(time.perf_counter_ns() % 10**6 / 1e6), "two recordings differ"),
        (lambda self: self.scalars.number("progress") > 0.9, "cannot be recorded"),
        (lambda self: self.scalars["progress"].item(), "cannot be recorded"),
        (lambda self: float(random.random() < 1e-9), "draws from random"),
        (lambda self: float(np.random.rand() < 1e-9), "draws from random"),
    ],
)
def test_a_recordable_class_that_reads_anything_else_is_refused(number, cause):
    with pytest.raises(hetnet.BadInputError, match=f"^Mine is recordable.*{cause}"):
        hetnet.fit(**SHORT, reward_terms=[term(lambda self, rollout: rollout.reward + number(self))])


def test_updates_that_share_a_recording_must_be_alike():
    class Delayed(hetnet.QMIX):
        recordable = True

        def updates(self, batch):
            for index, update in enumerate(super().updates(batch)):
                yield update._replace(weights={"value_loss": index})

    with pytest.raises(hetnet.BadInputError, match="its updates differ"):
        hetnet.fit(**SHORT, algo=Delayed, replay_steps=64, replay_batch=8, replay_updates=2)


def test_a_built_in_class_that_is_edited_to_keep_state_is_refused_too(monkeypatch):
    def counting(self, batch, scores):
        self.count = getattr(self, "count", 0) + 1
        return scores.log_prob / self.count

    monkeypatch.setattr(hetnet.PPO, "policy_loss", counting)
    with pytest.raises(hetnet.TrainingError, match=r"changes algorithm\.count as it runs"):
        hetnet.fit(**SHORT)


def test_editing_the_loss_of_ppo_changes_the_training(monkeypatch):
    written = ppo.clipped_surrogate_loss
    before = hetnet.fit(**SHORT).metrics[-1]
    monkeypatch.setattr(ppo, "clipped_surrogate_loss", lambda *arguments: written(*arguments) + 7)
    after = hetnet.fit(**SHORT).metrics[-1]
    assert after["compute"]["replays"] and after["policy_loss"] == pytest.approx(before["policy_loss"] + 7, abs=1e-4)


def test_the_overrides_of_a_trainers_subclass_run_in_every_batch():
    class Counting(hetnet.Trainer):
        def run_batch(self, epoch):
            batch, stat = super().run_batch(epoch)
            return batch._replace(active=batch.active * epoch), stat

    config = hetnet.Config(**SHORT)
    with hetnet.MultiProcessTrainer(config, lambda: Counting(config)) as strategy:
        counts = [strategy.train_batch(epoch)[0]["losses"]["entropy"]["count"] for epoch in range(3)]
    assert counts == [0, 96, 192]


@pytest.mark.parametrize("swap", ["layer", "function", "alias"])
def test_swapping_one_part_for_another_counts_as_a_change(swap):
    module = nn.ModuleDict({"first": nn.ReLU(), "second": nn.ReLU()})
    module.function, module.chosen = lambda x: x + 1, [module["first"]]
    before = PythonState({"module": module})
    assert not PythonState({"module": module}).changed_since(before)
    if swap == "layer":
        module["second"] = nn.Tanh()
    elif swap == "function":
        module.function = lambda x: x + 2
    else:
        module.chosen[0] = module["second"]
    assert PythonState({"module": module}).changed_since(before)


def test_after_step_may_count_for_itself_but_not_for_the_losses():
    class Counting(hetnet.PPO):
        steps = 0

        def after_step(self):
            self.steps += 1

    class Annealing(Counting):
        def losses(self, batch, scores):
            return super().losses(batch, scores) | {"late": (self.steps > 100) * scores.entropy}

    assert hetnet.fit(**SHORT | {"nprocesses": 2}, algo=Counting).metrics
    with pytest.raises(hetnet.BadInputError, match=r"^Annealing changes algorithm\.steps in after_step"):
        hetnet.fit(**SHORT | {"nprocesses": 2}, algo=Annealing)
