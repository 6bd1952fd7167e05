"""Recorded batches against the same Python run every time, and against the reference implementations in plain torch."""

import copy
import platform
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import hetnet
import hetnet_envs
from hetnet import compiler, ops
from hetnet.algorithms.updates import total_loss
from hetnet.ops import library
from hetnet_envs.support.records import map_tensors
from hetnet_envs.tasks import TASK_OPTIONS
from processes import TINY
from toy_envs import AnySpaces, Relay
from toy_networks import VARIANTS, scramble

SMALL = TINY | {"optimizer": "sgd", "lrate": 0.05, "total_steps": 200, "entr_final": 0, "rollout_steps": 3}
OTHERS = [
    {"algo": "a2c", "critic_state": True},
    {"minibatches": 2, "comm_range": 2, "lossy_comm": True, "critic": "separate", "normalize_observations": True},
    {"gamma": 1, "critic": "per_class", "worst_ratio": 0.3, "worst_warmup": 0.5},
    {"algo": "a2c", "critic": "per_agent", "comm_cost": 0.01, "step_cost": 0.1, "activation": "tanh"},
    {"critic": "centralized", "comm_range": 1, "worst_ratio": 0.3},
    {"comm_delay": "1:2", "comm_drop": 0.3, "comm_burst": 2},
    {"algo": "a2c", "comm_delay": "0:1", "comm_drop": 0.2},
]
CASES = {
    f"{variant}-{task}": VARIANTS[variant] | others | {"env_name": task, "max_steps": 4}
    for variant, task, others in zip(VARIANTS, cycle(TASK_OPTIONS), cycle(OTHERS))
}
SWARM = {
    "env_name": "swarm_rescue",
    "dim": 6,
    "max_steps": 4,
    "comm_neighbors": 2,
    "comm_offsets": True,
    "comm_range": 3,
}
SPARSE = {
    "sparse": SWARM | {"critic": "local"},
    "sparse_radio": SWARM | {"model": "ic3net", "comm_delay": "0:1", "comm_drop": 0.3, "comm_burst": 2},
}
FEW = {"replay_steps": 100, "replay_batch": 12, "replay_updates": 3, "comm_passes": 1}
BOX = FEW | {"env_name": "toy_envs:BoxRelay"}
OFF_POLICY = {
    "iql": {"model": "ic3net", "max_steps": 4, "env_name": "traffic_junction"},
    "vdn": FEW | {"model": "magic", "comm_delay": "0:1", "gamma": 1, "max_steps": 4},
    "qmix": FEW | SWARM | {"use_binary": True, "memory": "none"},
    "masac": BOX | {"model": "ic3net", "memory": "lstm"},
    "iddpg": BOX | {"model": "tarmac"},
}


class Unrecorded(hetnet.Trainer):
    pass


def trained(kind, settings, env=None, between=lambda trainer, batch: None, batches=3):
    """The weights, then each batch's steps, returns and losses."""
    config, metrics = hetnet.Config(**SMALL | settings), []

    def make():
        trainer = kind(config, env)
        scramble(trainer.algorithm, 0.2)
        return trainer

    with hetnet.MultiProcessTrainer(config, make) as strategy:
        for batch in range(batches):
            between(strategy.trainer, batch)
            stat = strategy.train_batch(0)[0]
            metrics += [stat.get(name, 0) for name in ("episode_steps", "team_return", "bits_sent")]
            metrics += [loss["sum"] for loss in stat["losses"].values()]
        return strategy.trainer, [dict(strategy.trainer.algorithm.state_dict()), torch.tensor(metrics).float()]


def test_the_kernels_were_built():
    """A failed build is no error to pip, and the kernels' own tests would be skipped."""
    built = {path.name.split(".")[0] for path in Path(library.__file__).parent.glob("_*.so")}
    assert built == {"_baseline", *(["_avx2", "_avx512"] if platform.machine() == "x86_64" else [])}


def mixed_actions():
    return AnySpaces(spaces.Discrete(1), spaces.Tuple([spaces.Box(-2, 2, (2,)), spaces.MultiDiscrete([2, 3])]))


@pytest.mark.parametrize("case", [*CASES, *SPARSE, Relay, mixed_actions])
def test_recorded_batches_learn_what_plain_torch_learns(case):
    settings, env = ((CASES | SPARSE)[case], None) if isinstance(case, str) else ({}, case)
    trainer, recorded = trained(hetnet.Trainer, settings, env)
    assert trainer._recordings._complete
    with ops.using(ops.OFF):
        trainer, plain = trained(hetnet.Trainer, settings, env)
    assert not trainer._recordings._programs
    torch.testing.assert_close(recorded, plain, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("algo", OFF_POLICY)
def test_so_do_the_algorithms_that_learn_action_values(algo):
    trainer, recorded = trained(hetnet.Trainer, OFF_POLICY[algo] | {"algo": algo}, batches=4)
    assert trainer._recordings._complete
    with ops.using(ops.OFF):
        plain = trained(hetnet.Trainer, OFF_POLICY[algo] | {"algo": algo}, batches=4)[1]
    torch.testing.assert_close(recorded, plain, atol=1e-4, rtol=1e-3)


def freeze(trainer):
    trainer.actor.heads.requires_grad_(False)


def hook(trainer):
    trainer.algorithm.critic.register_forward_hook(
        lambda _, inputs, values: values * trainer.scalars.number("progress")
    )


def shorten(trainer):
    trainer.env.max_steps = np.int64(2)


def jam(trainer):
    trainer.actor.radio.drop = 1.0


def mute(trainer):
    trainer.actor.rules.others.zero_()
    trainer.actor.rules.limited = True


@pytest.mark.parametrize("change", [freeze, hook, shorten, mute, jam])
def test_a_change_between_batches_is_not_lost_on_a_recording(change):
    def between(trainer, batch):
        if batch == 2:
            change(trainer)
        elif batch == 0:
            trainer.env.max_steps = np.int64(9)

    recorded, plain = (
        trained(kind, {"comm_drop": 0.1}, between=between, batches=4)[1] for kind in (hetnet.Trainer, Unrecorded)
    )
    torch.testing.assert_close(recorded, plain, atol=1e-4, rtol=1e-3)


class Mixing(hetnet.Method):
    def __init__(self, team, settings):
        super().__init__(team, settings)
        self.mix = nn.Linear(self.hid_size, self.hid_size)

    def emit(self, features, context):
        print("emit")
        return features

    def absorb(self, features, inbox, context):
        return features + self.mix(inbox.mean()).sin()


class MixingRecordable(Mixing):
    recordable = True


class Peeking(Mixing):
    recordable = True

    def emit(self, features, context):
        return features / float(features.detach().abs().max() > -1)


def test_a_users_method_runs_every_time_between_the_kernels_unless_it_asks_to_be_recorded(capsys):
    kernels, outcomes, calls = set(), [], []
    token = library.listener.set(lambda kernel, _: kernels.add(kernel))
    for name in ("Mixing", "MixingRecordable"):
        outcomes.append(trained(hetnet.Trainer, {"model": f"test_programs:{name}"})[1])
        calls.append(capsys.readouterr().out.count("emit"))
    library.listener.reset(token)
    assert {"dense", "gru_backward", "mix", "categorical_sample", "clip_gradient"} <= kernels
    assert calls[0] == 3 * calls[1]
    torch.testing.assert_close(*outcomes, atol=1e-4, rtol=1e-3)
    with pytest.raises(hetnet.TrainingError, match="cannot be recorded"):
        trained(hetnet.Trainer, {"model": "test_programs:Peeking"})


@pytest.mark.parametrize("read", [float, bool, torch.Tensor.tolist, torch.Tensor.numpy, np.asarray])
def test_no_way_of_reading_a_value_is_frozen_into_a_recording(read):
    with pytest.raises(RuntimeError, match="cannot be recorded"):
        compiler.Programs().run(0, read, torch.ones(()))


def move_to_meta(holder):
    for name, value in vars(holder).items():
        for part in value if isinstance(value, list) else [value]:
            if type(part).__module__.startswith("hetnet_envs.tasks") and hasattr(part, "__dict__"):
                move_to_meta(part)
        if isinstance(value, torch.Tensor | torch.device):
            vars(holder)[name] = value.to("meta") if isinstance(value, torch.Tensor) else torch.device("meta")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.sampled(5)
def test_a_rollout_and_its_updates_read_no_value_and_keep_their_shapes(case):
    """Tensors on the meta device have shapes and no values."""
    trainer = hetnet.Trainer(hetnet.Config(**SMALL | CASES[case] | {"rollout_steps": 2}))
    algorithm = trainer.algorithm.to("meta")
    move_to_meta(trainer.env)
    carried = map_tensors(lambda tensor: tensor.to("meta"), trainer._recordings._carried())
    played, _ = trainer._recordings._play_from(trainer._play, carried)
    for update in algorithm.updates(algorithm.standardize(played.batch, played.statistics)):
        total_loss(update)[0].backward()
    assert all(head.linear.weight.grad.is_meta for head in trainer.actor.heads)


def test_a_policy_acts_as_plain_torch_does_and_so_does_its_copy():
    run = hetnet.fit(hetnet.Config(**TINY, total_steps=32, use_binary=True))
    assert run.metrics[0]["compute"] == {"kernels": ops.loaded().name, "precision": "fp32", "replays": True}

    def episode(policy):
        torch.manual_seed(1)
        env, chosen = hetnet_envs.parallel_env(run.config.env_name, max_steps=12), []
        observations, infos = env.reset(seed=0)
        policy.reset()
        while env.agents:
            with torch.inference_mode(len(chosen) % 2 == 0):
                chosen.append(policy.act(observations, infos, greedy=len(chosen) % 3 == 0))
            observations, *_, infos = env.step(chosen[-1])
        return chosen

    with ops.using(ops.OFF):
        expected = episode(hetnet.load_policy(run.dir))
    assert episode(run.policy) == episode(copy.deepcopy(run.policy)) == expected
    assert len(run.policy._programs) == 2


def test_a_wrong_choice_of_kernels_is_refused_before_the_run():
    with ops.using("avx1024"), pytest.raises(hetnet.BadInputError, match=r"^HETNET_KERNELS is 'avx1024'.*off"):
        hetnet.fit(hetnet.Config(**TINY, run_dir="run"))
    assert not Path("run").exists()
