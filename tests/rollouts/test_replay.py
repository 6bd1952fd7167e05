"""The replay buffer: what it holds, what it outlasts, and the gradient of several workers."""

import os
import signal
from functools import partial

import pytest
import torch

import hetnet
from hetnet.distributed.shared_memory import map_buffers, memory_file
from hetnet.distributed.worker import snapshot
from hetnet.rollouts.replay_buffer import ReplayBuffer, share_out
from hetnet.runs.checks.memory import replay_bytes
from hetnet.storage.checkpoints import find_checkpoint
from hetnet_envs.support.records import map_tensors, refill
from processes import TINY
from toy_callbacks import EachEpoch
from toy_envs import BoxRelay, Relay, Riddle
from toy_networks import scramble

REPLAY = TINY | {"algo": "qmix", "replay_steps": 640, "replay_batch": 24, "epoch_size": 1, "comm_passes": 1}


def numbered(first, last):
    return [torch.arange(first, last).expand(2, -1)]


def add(buffer, first, last):
    buffer.add(numbered(first, last), torch.ones(last - first, dtype=torch.bool))


def held(buffer):
    return sorted(set(buffer.sample(500, numbered(0, 1))[0][0].tolist()))


def fills(run):
    return [round(line["figures"]["replay_fill"] * 20) for line in run.metrics]  # a batch is a twentieth


def test_the_ring_keeps_the_newest_whatever_its_capacity_and_however_it_is_shared():
    buffer = ReplayBuffer(5)
    add(buffer, 0, 3)
    assert held(buffer) == [0, 1, 2]
    add(buffer, 3, 7)
    assert held(buffer) == [2, 3, 4, 5, 6]
    for capacity, kept in {3: [5, 6, 7], 5: [3, 4, 5, 6, 7], 9: [2, 3, 4, 5, 6, 7]}.items():
        other = ReplayBuffer(capacity)
        other.load_state_dict(buffer.state_dict())
        add(other, 7, 8)
        assert held(other) == kept
    shares = share_out([buffer.state_dict(), {"fields": numbered(10, 12), "added": 2}], 3)
    assert [share["fields"][0][0].tolist() for share in shares] == [[2, 5, 10], [3, 6, 11], [4]]
    add(buffer, 20, 29)
    assert held(buffer) == [24, 25, 26, 27, 28]


@pytest.mark.parametrize(
    "settings",
    [
        {"nprocesses": 2, "use_binary": True, "comm_delay": "0:1", "comm_drop": 0.2, "replay_steps": 96},
        {"algo": "masac", "env_name": "toy_envs:BoxRiddle", "replay_updates": 2},
    ],
    ids=["qmix", "masac"],
)
@pytest.mark.sampled(1)
def test_a_resume_is_exact(settings):
    settings = REPLAY | settings | {"total_steps": 192}

    class Stop(hetnet.Callback):
        def on_epoch(self, run, line):
            if line["epoch"] == 4:
                run.stop()

    hetnet.fit(run_dir="whole", **settings)
    assert len(hetnet.fit(run_dir="parts", callbacks=[Stop], **settings).metrics) == 4
    hetnet.fit(resume="parts", callbacks=[], trust_code=True)
    whole, parts = (find_checkpoint(name) for name in ("whole", "parts"))
    torch.testing.assert_close(whole.weights, parts.weights, atol=0, rtol=0)
    replays = [[worker["learner"]["replay"] for worker in saved.training["workers"]] for saved in (whole, parts)]
    torch.testing.assert_close(*replays, atol=0, rtol=0)


class Killer(Relay):
    """Worker 1's first process dies in its fourth batch, before any checkpoint."""

    steps = 0

    def step(self, actions):
        self.steps, info = self.steps + 1, hetnet.worker_info()
        if (info.rank, info.restarts, self.steps) == (1, 0, 14):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(actions)


def test_replay_outlasts_a_killed_worker():
    run = hetnet.fit(env=Killer, run_dir="run", **REPLAY | {"nprocesses": 2, "total_steps": 176})
    added = [worker["learner"]["replay"]["added"] for worker in find_checkpoint("run").training["workers"]]
    assert run.metrics[-1]["worker_restarts"] == 1 and added == [6 * 4, 5 * 4]


def test_a_checkpoint_that_lacks_a_worker_borrows_its_replay():
    settings = REPLAY | {"nprocesses": 2, "save_every": 3}
    hetnet.fit(env=Killer, run_dir="run", total_steps=112, **settings)
    assert find_checkpoint("run").training["workers"][1] is None
    hetnet.fit(env=Killer, resume="run", total_steps=144)
    assert [worker["learner"]["replay"]["added"] for worker in find_checkpoint("run").training["workers"]] == [20, 16]


def test_replay_outlasts_a_failure_and_other_workers_but_not_other_rollouts(caplog):
    def fail(line):
        if line["epoch"] == 3:
            raise OSError

    with pytest.raises(OSError):
        hetnet.fit(run_dir="run", callbacks=[EachEpoch(fail)], save_every=2, keep_checkpoints=1, **REPLAY)
    assert not find_checkpoint("run").training["workers"]
    assert fills(hetnet.fit(resume="run", total_steps=128, callbacks=[])) == [1, 2, 3, 3]
    assert fills(hetnet.fit(resume="run", total_steps=160, nprocesses=2))[-1] == 4 and not caplog.text
    assert fills(hetnet.fit(resume="run", total_steps=192, nprocesses=1, rollout_steps=8, num_envs=4))[-1] == 1
    assert "the saved replay buffer does not fit" in caplog.text


@pytest.mark.parametrize("settings", [{}, {"memory": "none"}, {"use_binary": True, "comm_delay": 2, "gamma": 1}])
def test_the_estimate_is_near_the_buffers_size(settings):
    trainer = hetnet.Trainer(hetnet.Config(**REPLAY | {"hid_size": 64} | settings), Relay)
    trainer.run_batch(0)
    size = sum(field.nbytes for field in trainer.algorithm.segment_buffer._fields)
    assert replay_bytes(trainer.algorithm, trainer.collector.observation) == pytest.approx(size, rel=0.1)


@pytest.mark.parametrize(("algo", "env"), [("qmix", Relay), ("masac", BoxRelay), ("happo", Relay)])
@pytest.mark.sampled(1)
def test_three_workers_take_the_step_of_one_process_on_the_same_data(algo, env, monkeypatch):
    settings = REPLAY | {"algo": algo, "optimizer": "sgd", "lrate": 0.05, "replay_updates": 3, "minibatches": 1}
    settings |= {"replay_steps": 0, "ppo_epochs": 1} if algo == "happo" else {}
    config = hetnet.Config(**settings)
    source = hetnet.Trainer(config, env)
    weights = snapshot(scramble(source.algorithm, 0.2).state_dict())
    with torch.no_grad():
        rollout, _ = source.collector.collect_rollout(4)
    monkeypatch.setattr(torch, "randn", torch.randn)  # put back afterwards

    class Given(hetnet.Trainer):
        """Each worker has its share of the one rollout, draws all of it from replay, and has no noise."""

        def __init__(self):
            super().__init__(config, env)
            self.algorithm.load_state_dict(weights)
            self.algorithm.before_rollout = lambda: setattr(torch, "randn", torch.ones)
            share = hetnet.worker_info().share(8)
            mine, each = slice(share.start, share.stop), hetnet.Trainer(config, env).collector
            by_env = {name: getattr(rollout, name) for name in ("first_hidden", "finals", "after")}
            by_step = rollout._replace(**dict.fromkeys([*by_env, "max_truncations", "chose_within_step"]))
            part = map_tensors(lambda whole: whole[:, mine], by_step)
            part = part._replace(**map_tensors(lambda whole: whole[mine], by_env))
            counts = each.collect_rollout(4)[1]
            self.collector.collect_rollout = lambda steps: (part, counts)
            if buffer := self.algorithm.segment_buffer:
                buffer.sample = lambda count, like: refill(like, [field[:, : len(share)] for field in buffer._fields])

    def trained(workers):
        with hetnet.MultiProcessTrainer(config.replace(nprocesses=workers), Given) as strategy:
            strategy.train_batch(0)
            return [param.detach() for param in strategy.trainer.params]

    alone = trained(1)
    torch.testing.assert_close(trained(3), alone, atol=2e-6, rtol=1e-5)
    assert max(map(torch.dist, alone, source.params)) > 1e-3


def test_every_worker_draws_something():
    settings = REPLAY | {"nprocesses": 2, "replay_batch": 4, "total_steps": 96, "strategy": "hogwild"}
    assert hetnet.fit(**settings).metrics[-1]["updates"] == 3 * 2 * 4


def test_a_new_worker_takes_over_only_a_buffer_of_its_own_layout():
    with memory_file() as file:
        buffers = [ReplayBuffer(capacity) for capacity in (5, 5, 4)]
        for place, (buffer, kept) in enumerate(zip(buffers, [[0], [0, 1], [2]], strict=True)):
            buffer.allocate = partial(map_buffers, file=file.fileno())
            add(buffer, place, place + 1)
            assert held(buffer) == kept


class Spoilt(Riddle):
    steps = 0

    def step(self, actions):
        self.steps, result = self.steps + 1, super().step(actions)
        spoilt = (torch.arange(self.num_envs) == 0)[:, None] & (self.steps == 6)
        return result._replace(reward=result.reward.masked_fill(spoilt, torch.nan))


def test_a_bad_step_stays_out_of_replay(caplog):
    line = hetnet.fit(env=Spoilt, run_dir="run", total_steps=128, **REPLAY).metrics[-1]
    assert find_checkpoint("run").training["workers"][0]["learner"]["replay"]["added"] == 31
    assert line["skipped_updates"] == 0 and "leaves out steps that hold NaN" in caplog.text


def test_another_algorithm_or_regime_takes_a_load_and_starts_with_true_targets():
    hetnet.fit(run_dir="run", total_steps=32, **REPLAY | {"replay_steps": 0})
    for change in ({"replay_steps": 64}, {"algo": "vdn"}):
        with pytest.raises(hetnet.BadInputError, match="learns by qmix without replay"):
            hetnet.fit(resume="run", **change)
    weights = hetnet.fit(load="run", total_steps=32, lrate=1e-9, **REPLAY).policy.trained.weights
    name = "heads.[action].linear.weight"
    torch.testing.assert_close(weights[f"target_actor.network.{name}"], weights[f"actor.{name}"])
    config = hetnet.fit(load="run", total_steps=32, algo="ippo", **TINY).config
    assert (config.model, config.critic_state, config.replay_steps) == ("independent", False, 0)
