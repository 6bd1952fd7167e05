"""Users' own classes: what they can do, and what is refused before the run."""

import math
from pathlib import Path

import pytest
import torch
from torch import nn

import hetnet
from hetnet.communication.methods.magic import MAGIC
from hetnet.settings.plugins import KINDS, find_plugin
from hetnet.storage.checkpoints import find_checkpoint
from processes import TINY
from toy_envs import Riddle


class Plain(hetnet.Method):
    def __init__(self, team, settings, width=3):
        super().__init__(team, settings)
        self.speak, self.listen = nn.Linear(self.hid_size, width), nn.Linear(width, self.hid_size)

    def emit(self, features, context):
        return self.speak(features)

    def absorb(self, features, inbox, context):
        return features + self.listen(inbox.mean())


class Gated(Plain):
    def __init__(self, team, settings):
        super().__init__(team, settings)
        self.gate = nn.Linear(self.hid_size, 1)

    def emit(self, features, context):
        talks = context.noise.choose(self.gate(features)).squeeze(-1)
        return hetnet.Message(self.speak(features), talks, figures={f"talks_{context.class_index}": talks})


def test_a_class_and_its_arguments_may_be_given_to_fit_either_way():
    runs = (
        hetnet.fit(model=Plain, model_args={"width": 5}, **TINY, total_steps=32),
        hetnet.fit(hetnet.Config(**TINY, total_steps=32, model_args={"width": 5}), model=Plain),
    )
    assert [run.metrics[0]["bits_per_agent_step"] for run in runs] == [2 * 5 * 32] * 2


def test_any_method_can_be_made_binary():
    run = hetnet.fit(model=Plain, **TINY, total_steps=32, use_binary=True, msg_dim=7)
    assert run.metrics[0]["bits_per_agent_step"] == 2 * 7


@pytest.mark.slow
@pytest.mark.parametrize("algo", [pytest.param("a2c", marks=pytest.mark.slow), "ppo"])
def test_under_a_cost_those_with_nothing_to_say_learn_silence(algo):
    sizes = {"num_envs": 64, "rollout_steps": 3, "hid_size": 16, "total_steps": 30_000, "minibatches": 1}
    settings = TINY | sizes | {"algo": algo, "comm_passes": 1, "comm_cost": 0.03 / 96, "mean_ratio": 0, "lrate": 0.01}
    last = hetnet.fit(model=Gated, env=Riddle, **settings).metrics[-1]
    seer, guesser = last["figures"]["talks_0"], last["figures"]["talks_1"]
    assert last["success_rate"] > 0.95 and guesser < 0.1 < seer
    assert last["bits_per_agent_step"] == pytest.approx(96 * (seer + guesser) / 2)


def test_a_methods_loss_is_learned_from():
    class Shrinking(Plain):
        def emit(self, features, context):
            message = self.speak(features)
            return hetnet.Message(message, losses={"size": 100 * message.square().mean(-1)})

    first, *_, last = hetnet.fit(model=Shrinking, **TINY, total_steps=1280, lrate=0.01).metrics
    assert last["losses"]["size"] < first["losses"]["size"] / 10


def method(**functions):
    return {"model": type("Mine", (Plain,), functions)}


def plugin(setting, base, **functions):
    return {setting: type("Mine", (base,), functions)}


def zero_weights(self, team, settings):
    Plain.__init__(self, team, settings)
    nn.init.zeros_(self.listen.weight)


def counting(self, features, context):
    self.calls = getattr(self, "calls", 0) + 1
    return features * self.calls


def first_feature(features):
    return torch.cat(features, 2)[..., 0]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (method(emit=lambda self, x, _: x[0]), r"emit returned the shape .* \[batch, agents, width\]"),
        (method(emit=lambda self, x, _: None), "emit returned a NoneType"),
        (method(emit=lambda self, x, c: x[..., c.class_index :]), "unlike widths"),
        (method(emit=lambda self, x, _: hetnet.Message(x, x[..., 0])), "send as torch.float32"),
        (method(emit=lambda self, x, _: hetnet.Message(self.speak(x), losses={"size": x})), "size has the shape"),
        (method(emit=lambda self, x, _: hetnet.Message(self.speak(x), figures={"entropy": 1})), "name entropy"),
        (method(absorb=lambda self, x, inbox, _: inbox.mean(), begin=lambda self, x, _: x), "test_plugins.py|shapes"),
        (method(read_out=lambda self, x: x[..., :3]), "output_size of 8"),
        (method(absorb=hetnet.Method.absorb), "must define absorb"),
        (method(begin=lambda self, x, _: x - x.mean(0)), "mixes environments"),
        (method(begin=lambda self, x, _: x + x.sum(1, keepdim=True)), "mixes agents"),
        (method(absorb=lambda self, x, inbox, _: x + self.listen(inbox.messages.sum(2))), "mixes agents"),
        (method(__init__=zero_weights, absorb=lambda s, x, i, _: x + s.listen(i.messages.sum(2))), "mixes agents"),
        (method(emit=lambda self, x, _: self.speak(x + torch.randn_like(x))), "noise that is not saved"),
        (method(begin=lambda self, x, _: nn.functional.dropout(x)), "noise that is not saved"),
        (
            method(emit=lambda s, x, _: hetnet.Message(s.speak(x), losses={"size": x.detach().sum(-1)})),
            "size with no grad",
        ),
        (method(begin=counting), "not saved|state of its own"),
        (method(__init__=lambda self, team, settings: 1 / 0), r"built in <lambda> \(test_plugins.py, line \d+\): Zero"),
        (plugin("encoder", hetnet.Encoder, forward=lambda self, x: x[..., 1:]), "ends in its output_size"),
        (plugin("encoder", hetnet.Encoder, forward=lambda self, x: x - x.mean(1, keepdim=True)), "mixes"),
        (plugin("encoder", hetnet.Encoder, forward=lambda self, x: x + torch.rand_like(x)), "not saved"),
        (plugin("critic", hetnet.Critic), "must define forward"),
        (plugin("critic", hetnet.Critic, forward=lambda self, x, *_: x[0][..., 0]), r"\[time, envs, agents\]"),
        (plugin("critic", hetnet.Critic, forward=lambda self, x, *_: first_feature(x).cumsum(1)), "mixes environments"),
        (plugin("algo", hetnet.Algorithm), "must define update"),
        (plugin("algo", hetnet.Algorithm, update=lambda self, b: b.reward), "must give a hetnet.Update"),
        (plugin("algo", hetnet.Algorithm, update=lambda s, b: hetnet.Update({"a": b.reward}, b.active)), "no gradient"),
        (plugin("algo", hetnet.PPO, losses=lambda s, b, scores: {"a": scores.value[0]}), "a has the shape"),
        (plugin("algo", hetnet.PPO, updates=hetnet.Algorithm.updates), "fewer updates"),
    ],
)
def test_a_faulty_class_gets_one_message_with_its_name_before_the_run(given, cause):
    with pytest.raises(hetnet.BadInputError, match=f"^Mine.*({cause})"):
        hetnet.fit(**given, **TINY, total_steps=32)
    assert not list(Path().iterdir())


BOX = {"env_name": "toy_envs:BoxRelay", "comm_range": -1, "replay_steps": 64, "replay_batch": 8}
NEEDS = {"happo": {"model": "independent"}, "local": {"comm_neighbors": 2}}
NEEDS |= dict.fromkeys(["masac", "isac", "maddpg", "iddpg"], BOX)


@pytest.mark.parametrize("setting", KINDS)
def test_the_built_in_classes_pass_the_same_checks(setting):
    for name in KINDS[setting].built_in:
        mine = plugin(setting, find_plugin(setting, name))
        settings = {"env_name": "traffic_junction", "comm_range": 2} | NEEDS.get(name, {})
        assert hetnet.fit(**mine, **TINY, total_steps=32, **settings).metrics


def test_a_subclass_may_add_to_a_built_in_method():
    class Watched(MAGIC):
        def emit(self, features, context):
            return super().emit(features, context)._replace(figures={"round": context.round})

    assert hetnet.fit(model=Watched, **TINY, total_steps=32).metrics[0]["figures"]["round"] == 0.5


class Wave(hetnet.Callback):
    """Its metric is highest at epoch 2, and lowest at epoch 5."""

    def __init__(self, stop_at=4):
        self.stop_at, self.calls = stop_at, []

    def on_start(self, run):
        self.calls.append(f"start {run.steps}")

    def on_epoch(self, run, line):
        self.calls.append(line["epoch"])
        torch.rand(())  # must not change what is trained
        run.log("wave", math.sin(line["epoch"]))
        if line["epoch"] == self.stop_at:
            run.stop()

    def on_end(self, run):
        self.calls.append(f"end {find_checkpoint(run.dir).training['steps']}")

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


def test_a_callback_stops_the_run_cleanly_and_carries_its_state_over_a_resume():
    config, first, second = hetnet.Config(**TINY | {"eval_every": 9}, num_epochs=6, eval_episodes=2), Wave(), Wave()
    stopped = hetnet.fit(config, callbacks=[first])
    assert first.calls == ["start 0", 1, 2, 3, 4, "end 256"] and "eval" in stopped.metrics[-1]
    resumed = hetnet.fit(resume=stopped.dir, callbacks=[second])
    assert second.calls == ["start 0", 1, 2, 3, 4, "start 256", 5, 6, "end 384"]
    torch.testing.assert_close(
        resumed.policy.trained.weights, hetnet.fit(config).policy.trained.weights, atol=0, rtol=0
    )


@pytest.mark.parametrize(("metric", "epoch"), [("wave:max", 2), ("figures/wave:min", 5), ("progress/updates:min", 1)])
def test_any_metric_can_pick_the_best_checkpoint(metric, epoch):
    run = hetnet.fit(**TINY, num_epochs=6, callbacks=[Wave(None)], best_metric=metric)
    assert find_checkpoint(run.dir, best=True).progress["epoch"] == epoch


def test_a_best_metric_that_is_never_logged_lists_those_that_are(caplog):
    hetnet.fit(**TINY, num_epochs=2, best_metric="entropie:max")
    assert caplog.text.count("best_metric names entropie") == 1 and "loss/entropy" in caplog.text


def test_a_sweep_runs_plugins_once():
    base = TINY | {"num_epochs": 9, "eval_episodes": 2, "callbacks": ["test_plugins:Wave"]}
    trial = {"model": "test_plugins:Plain", "model_args": {"width": 2}}
    rows = hetnet.run_sweep({"base": base, "trials": [trial]}, "out")
    assert [(row["status"], row["bits_per_agent_step"]) for row in rows] == [("done", 2 * 2 * 32)]
    written = {path: path.stat().st_mtime_ns for path in Path("out").rglob("*.pt")}
    hetnet.run_sweep({"base": base, "trials": [trial]}, "out")
    assert {path: path.stat().st_mtime_ns for path in Path("out").rglob("*.pt")} == written != {}
