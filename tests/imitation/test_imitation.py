"""Starting from a controller, from recorded episodes or from a saved run."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Dict

import controllers
import hetnet
import hetnet_envs
from controllers import STEPS, Alone, Echo
from hetnet.__main__ import dispatch
from hetnet.imitation import cloning
from hetnet.imitation.demonstrations import segments
from hetnet.settings.config import Config
from hetnet.settings.schedules import Clock, scalars_at
from hetnet.storage.checkpoints import find_checkpoint
from processes import TINY

SMALL = TINY | {"env_name": "controllers:Echo", "hid_size": 16, "model": "independent"}
ONLY_CLONING = SMALL | {"total_steps": 1}


def shortfall(policy):
    """Random play falls short of the controller by about 4."""
    return -hetnet.evaluate_policy(policy, 48, baseline=controllers.Perfect)["over_baseline"]["team_return"]


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(cloning, "FEWEST_UPDATES", 20)


@pytest.fixture
def dump():
    flags = ["--env_name", "controllers:Echo", "--episodes", "200", "--dump", "d.npz"]
    assert dispatch(["evaluate", "controllers:Perfect", *flags]) == 0
    return dict(np.load("d.npz"))


def test_a_controller_with_memory_and_masks_is_cloned_and_becomes_the_baseline():
    class Stop(hetnet.Callback):
        def on_epoch(self, run, line):
            run.stop()

    run = hetnet.fit(
        **SMALL | {"eval_every": 100},
        imitate=controllers.Perfect,
        total_steps=20_000,
        callbacks=[Stop],
        eval_episodes=48,
    )
    assert 0 < -run.metrics[0]["eval"]["over_baseline"]["team_return"] < 0.4


@pytest.mark.parametrize(
    ("toll", "constraints", "deviation"),
    [
        (0.7, {}, 0.1),  # 2% of the toll is 0.014, which is between 0.1 and 0.14 squared
        (100, {"jolt": "mean:0.02"}, 0.07),  # 0.4% of its steps jolt, and 4.6% at 0.1
        pytest.param(100, {}, 0.2, marks=pytest.mark.slow),
        pytest.param(0, {}, 0.025, marks=pytest.mark.slow),
    ],
)
def test_a_clone_is_as_noisy_as_it_can_afford(toll, constraints, deviation):
    task = {"env_name": "controllers:Steady", "env_args": {"toll": toll}, "constraints": constraints}
    run = hetnet.fit(**ONLY_CLONING | task, imitate=lambda agent, observation, info: [0.0])
    noise = [run.policy.act({"agent_0": np.zeros(1, np.float32)})["agent_0"] for _ in range(1000)]
    assert np.std(noise) == pytest.approx(deviation, rel=0.1)


@pytest.mark.parametrize(
    ("env", "given", "expected"), [(Echo, {}, 0.97), (Echo, {"gae_lambda": 0.9}, 0.9), (Alone, {}, 0.9)]
)
def test_a_clone_with_box_actions_leans_less_on_its_critic(env, given, expected):
    config = Config(imitate="controllers:constant", **given)
    assert scalars_at(config, hetnet_envs.make(env).team, Clock(0, 0))["gae_lambda"] == expected


def test_a_dump_is_cloned_whatever_the_grouping(dump):
    assert shortfall(hetnet.fit(**ONLY_CLONING, imitate="d.npz", classes={"knob": "dial"}).policy) < 0.4


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    "settings",
    [
        {"model": "hetnet", "comm_delay": "1:2", "comm_drop": 0.2, "use_binary": True},
        {"model": "ic3net", "memory": "lstm"},
        {"model": "tarmac", "comm_neighbors": 1, "comm_delay": 1},
        {"model": "magic", "last_action": False, "own_weights": True, "algo": "a2c"},
    ],
)
def test_any_channel_clones(settings, quick):
    def stays(agent, observation, info):
        return 4

    run = hetnet.fit(**TINY, **settings, imitate=stays, total_steps=32, baseline="none")
    assert dispatch(["evaluate", str(run.dir), "--episodes", "2", "--greedy", "--dump", "d.npz"]) == 0
    assert all((actions == 4).all() for name, actions in np.load("d.npz").items() if name.startswith("actions_"))


def record_minari(name, episodes, **spaces):
    minari = pytest.importorskip("minari")
    buffers = [
        minari.data_collector.EpisodeBuffer(**episode, terminations=[False] * STEPS, truncations=[False] * STEPS)
        for episode in episodes
    ]
    return minari.create_dataset_from_buffers(name, buffers, **spaces)


@pytest.mark.filterwarnings("ignore")
def test_minari_datasets_of_one_agent_and_of_a_team(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    random, rewards = np.random.default_rng(0), [0.0] * STEPS
    seen = random.uniform(-1, 1, (60, STEPS + 1, 1)).astype(np.float32)
    episodes = [{"observations": row, "actions": (row[:-1, 0] > 0).astype(int), "rewards": rewards} for row in seen]
    record_minari("toy/alone-v0", episodes, observation_space=Alone.observation_space, action_space=Alone.action_space)
    run = hetnet.fit(**ONLY_CLONING | {"env_name": "controllers:Alone"}, imitate="toy/alone-v0")
    assert hetnet.evaluate_policy(run.policy, 48)["agent_return"] > 0.9 * STEPS
    with pytest.raises(hetnet.BadInputError, match="in episode 0 of toy/alone-v0, dial has nothing at step 0"):
        hetnet.fit(**ONLY_CLONING, imitate="toy/alone-v0")

    env, episodes = Echo(), []
    for row in seen:
        target, sign = 50 + 30 * row, int(row[0, 0] > 0)
        observations = {"dial": {"seen": target}, "switch": {"seen": np.float32([[1 + sign]] + [[0]] * STEPS)}}
        actions = {"dial": target[:-1], "switch": np.full(STEPS, sign)}
        episodes.append({"observations": observations, "actions": actions, "rewards": rewards})
    spaces = {
        kind: Dict({agent: getattr(env, kind)(agent) for agent in env.possible_agents})
        for kind in ("observation_space", "action_space")
    }
    record_minari("toy/team-v0", episodes, **spaces)
    assert shortfall(hetnet.fit(**ONLY_CLONING, imitate=tmp_path / "minari/toy/team-v0").policy) < 0.6


def changed(dump, name, row, value):
    values = dump[name].astype(float)
    values[row] = value
    return dump | {name: values}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda dump: changed(dump, "actions_switch", 7, 5),
            "gives switch an action that is not in .*step 2 of episode 1",
        ),
        (lambda dump: changed(dump, "actions_switch", 7, 2), "gives switch an action that its mask forbids, at step 2"),
        (
            lambda dump: changed(dump, "observations_dial", 3, np.nan),
            "gives dial an observation that is not finite, at step 3",
        ),
        (lambda dump: dump | {"observations_dial": np.zeros((1000, 1, 2))}, "does not fit dial at step 0"),
        (lambda dump: {name: dump[name] for name in dump if "observations" not in name}, "has no observations_dial"),
        (lambda dump: dump | {"agents": np.array(["a", "b"])}, "has no steps of dial"),
    ],
)
@pytest.mark.sampled(3)
def test_a_dataset_that_does_not_fit_gets_one_line(dump, spoil, message):
    np.savez("spoilt.npz", **spoil(dump))
    with pytest.raises(hetnet.BadInputError, match=message):
        hetnet.fit(**ONLY_CLONING, imitate="spoilt.npz")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"imitate": "controllers:forbidden"}, "gives switch an action that its mask forbids, at step 0"),
        ({"imitate": "missing.npz"}, "cannot be read as a dump"),
        ({"imitate": "no/such-v0"}, "Minari"),
        ({"imitate": lambda *_: 0, "env_name": "predator_capture", "algo": "qmix"}, "but algo is qmix"),
    ],
)
def test_what_cannot_be_imitated_is_refused(settings, message):
    with pytest.raises(hetnet.BadInputError, match=message):
        hetnet.fit(**ONLY_CLONING | settings)


def test_streams_go_through_episodes_in_order_and_out_of_phase():
    source = segments([range(start, start + 10) for start in (0, 10, 20)], 4, 50)
    rows = torch.cat([next(source) for _ in range(8)])
    assert (rows[0] % 10 == 0).all() and ((rows[1:] == rows[:-1] + 1) | (rows[1:] % 10 == 0)).all()
    assert len(set((rows[-1] % 10).tolist())) > 5


@pytest.mark.sampled(1)
@pytest.mark.parametrize("settings", [{}, {"critic": "per_agent", "optimizer": "adam", "nprocesses": 2}])
def test_a_loaded_actor_waits_for_its_critic(settings):
    first = hetnet.fit(**TINY | settings, total_steps=64)
    second = hetnet.fit(
        **TINY | settings | {"epoch_size": 1}, load=first.dir, total_steps=1280, save_every=1, keep_checkpoints=99
    )
    before = find_checkpoint(first.dir).weights
    learned = [name for name, _ in hetnet.Trainer(first.config).algorithm.named_parameters()]

    def moved(steps):
        [path] = [path for path in (second.dir / "checkpoints").glob("step_*.pt") if int(path.stem[5:]) == steps]
        weights = find_checkpoint(path).weights
        return {name.partition(".")[0] for name in learned if not torch.equal(weights[name], before[name])}

    assert moved(64) == {"critic"} and moved(96) == {"actor", "critic"}
    assert second.config.novelty == 0 < first.config.novelty


def test_the_rate_rises_again_as_the_actor_joins_in():
    config = Config(warmup=0.1, lr_schedule="constant", lrate=1)
    rates = [scalars_at(config, None, Clock(0, progress))["lrate"] for progress in (0.05, 0.1, 0.15, 0.2)]
    assert rates == pytest.approx([1, 0.01, 0.1, 1])
