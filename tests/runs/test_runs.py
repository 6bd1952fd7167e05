import json
import math
import os
import pickle
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hetnet
from hetnet.storage.checkpoints import find_checkpoint, numbered_checkpoints
from hetnet.storage.folder import read_metrics
from processes import TINY
from toy_callbacks import EachEpoch
from toy_envs import Constant

UNTIMED = ("epoch", "env_steps", "updates", "episode_steps", "team_return", "policy_loss", "grad_norm")


def fit(**settings):
    return hetnet.fit(hetnet.Config(**TINY | settings))


def curves(folder):
    events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_the_run_folder_holds_what_the_docs_promise():
    seen = []
    config = hetnet.Config(**TINY | {"nprocesses": 2, "eval_every": 2}, num_epochs=3, eval_episodes=4, run_dir="run")
    run = hetnet.fit(config, callbacks=[EachEpoch(seen.append)])
    text = Path("run/metrics.jsonl").read_text()
    assert [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()] == seen == run.metrics
    assert seen[0]["episode_steps"] is None and ["eval" in line for line in seen] == [False, True, True]
    found = curves("run")
    for tag in ("loss/entropy", "loss/grad_norm", "progress/steps_per_s", "memory/gpu_peak_mb/worker_0"):
        assert [step for step, _ in found[tag]] == [64, 128, 192]
    assert [value for _, value in found["memory/cpu_peak_mb/worker_1"]] == pytest.approx(
        [own["cpu_peak_mb"][1] for own in seen]
    )
    content = torch.load(numbered_checkpoints(run.dir)[0], weights_only=True)
    assert content["format_version"] == 3 and content["team"]["classes"][1]["action_space"]["n"] == 6
    with pytest.raises(hetnet.BadInputError, match="already holds a run"):
        hetnet.fit(config)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_steps": 7},
        pytest.param(
            {"env_name": "fire_commander", "algo": "a2c", "use_binary": True, "normalize_observations": True},
            marks=pytest.mark.slow,
        ),
        {"env_name": "traffic_junction", "model": "ic3net", "memory": "lstm", "curr_end": 4, "optimizer": "rmsprop"},
    ],
)
@pytest.mark.sampled(1)
def test_two_and_two_epochs_equal_four(settings):
    settings = settings | {"nprocesses": 2, "lr_schedule": "constant", "comm_passes": 1}
    settings |= {"novelty": 0, "entr": 0.01, "entr_final": None}  # a longer run would stretch their schedules
    whole = fit(**settings, num_epochs=4)
    half = fit(**settings | {"eval_every": 1, "eval_episodes": 2}, num_epochs=2)  # evaluating changes nothing
    resumed = hetnet.fit(hetnet.Config(resume=half.dir, num_epochs=4))
    torch.testing.assert_close(resumed.policy.trained.weights, whole.policy.trained.weights, atol=0, rtol=0)
    assert [[line[key] for key in UNTIMED] for line in resumed.metrics] == [
        [line[key] for key in UNTIMED] for line in whole.metrics
    ]


@pytest.mark.sampled(1)
def test_retiring_workers_changes_no_weight():
    plain, recycled = (
        fit(nprocesses=2, num_epochs=2, comm_passes=1, **more) for more in ({}, {"worker_max_batches": 1})
    )
    # A master that collects nothing works out its float64 deviations in torch, whose last bit may differ.
    weights = [{name: own.float() for name, own in run.policy.trained.weights.items()} for run in (plain, recycled)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert (recycled.metrics[-1]["worker_retirements"], recycled.metrics[-1]["worker_restarts"]) == (6, 0)


def test_resume_takes_other_workers_and_auto_starts_or_carries_on():
    for epochs, workers in ((1, 2), (2, 3), (2, 1), (3, 1)):
        run = fit(run_dir="run", resume="auto", seed=-1, num_epochs=epochs, nprocesses=workers)
    assert [(line["env_steps"], len(line["cpu_peak_mb"])) for line in run.metrics] == [(64, 2), (128, 3), (192, 1)]
    with pytest.raises(hetnet.BadInputError, match=r"hid_size is 9, but the run in run has 8"):
        hetnet.fit(hetnet.Config(resume="run", hid_size=9))


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    "damage", [lambda raw: raw[:1000], lambda raw: b"", lambda raw: raw[:30_000] + bytes(9000) + raw[39_000:]]
)
def test_a_damaged_checkpoint_falls_back_and_the_curves_neither_gap_nor_repeat(damage, caplog):
    run = fit(num_epochs=4, save_every=1, keep_checkpoints=2, lr_schedule="constant")
    newest, _ = numbered_checkpoints(run.dir)
    newest.write_bytes(damage(newest.read_bytes()))
    with (run.dir / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"epoch": 5, "env_st')
    resumed = hetnet.fit(hetnet.Config(resume=run.dir))
    assert "damaged; falling back" in caplog.text
    torch.testing.assert_close(resumed.policy.trained.weights, run.policy.trained.weights, atol=0, rtol=0)
    assert curves(run.dir)["progress/epoch"] == [(64 * n, n) for n in range(1, 5)] and len(read_metrics(run.dir)) == 4


class Planted:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_bytes(pickle.dumps(Planted())), "not a hetnet checkpoint"),
        (lambda path: torch.save({"format": "hetnet-checkpoint", "x": Planted()}, path), "not a hetnet checkpoint"),
        (lambda path: torch.save(torch.ones(2), path), "not a hetnet checkpoint"),
        (lambda path: torch.save({"format": "hetnet-checkpoint", "format_version": 99}, path), "version 99.*upgrade"),
        (lambda path: None, "No such file"),
    ],
)
def test_other_files_are_refused_and_never_unpickled(write, message):
    write(Path("file.pt"))
    with pytest.raises(hetnet.BadInputError, match=message):
        hetnet.load_policy("file.pt")
    assert not Path("ran").exists()


@pytest.mark.sampled(1)
def test_the_best_checkpoint_follows_its_metric():
    run = fit(num_epochs=6, eval_every=1, eval_episodes=5, best_metric="episode_steps", max_steps=200, dim=3)
    steps = [line["eval"]["episode_steps"] for line in run.metrics]
    assert len(set(steps)) > 1 and steps[find_checkpoint(run.dir, best=True).progress["epoch"] - 1] == min(steps)


def test_a_second_process_on_the_same_folder_is_refused():
    def intrude(_):
        with pytest.raises(hetnet.BadInputError, match="already running"):
            hetnet.fit(hetnet.Config(resume="run"))

    assert (
        len(hetnet.fit(hetnet.Config(**TINY, num_epochs=1, run_dir="run"), callbacks=[EachEpoch(intrude)]).metrics) == 1
    )


@pytest.mark.parametrize(
    "settings", [{"nprocesses": 1}, {"nprocesses": 1, "worker_max_batches": 99, "max_restarts": 1}]
)
@pytest.mark.sampled(1)
def test_a_failure_saves_the_last_good_state(settings):
    config = hetnet.Config(**TINY | settings, total_steps=10_000, run_dir="run", save_every=0)
    with pytest.raises(hetnet.TrainingError, match="the simulator broke"):
        hetnet.fit(config, env=lambda: Constant(fail="raise"))
    steps = find_checkpoint("run").training["steps"]
    assert steps == 4 * 32 * (1 + settings.get("max_restarts", 0))


def test_max_minutes_ends_a_run_that_can_be_resumed(capsys):
    run = fit(total_steps=10**9, max_minutes=0.001, epoch_size=1000)
    assert f"--resume {run.dir}" in capsys.readouterr().out
    steps = find_checkpoint(run.dir).training["steps"] + 64
    assert [
        line["env_steps"]
        for line in hetnet.fit(hetnet.Config(resume=run.dir, total_steps=steps, max_minutes=9)).metrics
    ] == [steps]


def test_load_starts_a_new_run_for_another_team_and_names_a_real_mismatch():
    small = fit(config="short_rollouts", num_epochs=2, vision=1, critic_state=True, use_binary=True)
    sizes = {"num_envs": 4, "total_steps": 1, "eval_every": 0, "nprocesses": 1}
    large = hetnet.fit(hetnet.Config(load=small.dir, nfriendly_P=4, nfriendly_A=6, lrate=1e-12, **sizes))
    assert str(large.policy.team) == "4 x perception, 6 x action" and large.config.env_args["vision"] == 1
    weights = [
        {name: own for name, own in run.policy.trained.weights.items() if "scales" not in name}
        for run in (small, large)
    ]
    torch.testing.assert_close(*weights)
    with pytest.raises(
        hetnet.BadInputError, match=r"class perception has the observation space Box\(125,\).*Box\(61,\)"
    ):
        hetnet.fit(hetnet.Config(load=small.dir, vision=2, **sizes))


def test_flags_are_checked_against_the_saved_run_not_the_defaults():
    run = fit(num_epochs=1, dim=6, comm_range=2)
    loaded = fit(num_epochs=1, load=run.dir, lossy_comm=True, nfriendly_P=30)
    assert (loaded.config.comm_range, len(loaded.policy.team.agents)) == (2, 31)
    with pytest.raises(hetnet.BadInputError, match="do not fit this model"):
        fit(load=run.dir, model="magic")


def test_a_resumed_run_keeps_its_time_limit_and_its_drawn_seed():
    config = hetnet.Config(**TINY, seed=-1, run_dir="run", resume="auto", max_minutes=1e-9)
    hetnet.fit(config, env=Constant)
    hetnet.fit(config.replace(seed=-1), env=Constant)
    hetnet.fit(hetnet.Config(resume="run"), env=Constant)
    assert find_checkpoint("run").training["steps"] == 3 * 32


def test_gradients_that_stay_infinite_leave_the_last_checkpoint_alone():
    good_steps, total_steps = 4 * 32, 10_000

    class Fragile(hetnet.Method):
        """Gives NaN in every update after the good steps, but not in the trial batch before the run."""

        def read_out(self, features):
            in_training = Path("run").exists()
            steps = round(self.scalars.number("progress") * total_steps)
            if in_training and steps >= good_steps and torch.is_grad_enabled():
                return features * math.nan
            return features

    with pytest.raises(hetnet.TrainingError, match="not finite"):
        hetnet.fit(**TINY, model=Fragile, total_steps=total_steps, run_dir="run", save_every=1, keep_checkpoints=1)
    assert find_checkpoint("run").training["steps"] == good_steps
    assert read_metrics(Path("run"))[-1]["skipped_updates"] > 0


def test_restoring_a_workers_state_changes_no_weight():
    trainer = hetnet.Trainer(hetnet.Config(**TINY, gamma=1))
    before = [param.clone() for param in trainer.params]
    assert trainer.algorithm.critic.clock.weight.all()
    trainer.load_worker_state(trainer.worker_state())
    torch.testing.assert_close(trainer.params, before, atol=0, rtol=0)
