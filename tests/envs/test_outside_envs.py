from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import hetnet
import hetnet_envs
from hetnet.networks.encoders import ImageEncoder
from hetnet_envs.spaces import space_from_data, space_to_data
from hetnet_envs.support.options import as_declared
from processes import TINY
from toy_envs import AnySpaces, Constant, Relay, Riddle

SMALL = TINY | {"num_envs": 2, "rollout_steps": 8, "total_steps": 64}
BOX = spaces.Box(-1, 1, (3,))
SPACES = [
    spaces.Box(np.array([-0.1, 2, -np.inf, 0]), np.array([0.1, 3, np.inf, np.inf]), dtype=np.float64),
    spaces.Box(-3, 3, (2, 2), np.int64),
    spaces.Box(0, 1, ()),
    spaces.Discrete(4, start=-2),
    spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, -1], [0, 5]]),
    spaces.MultiBinary([2, 2]),
    spaces.Dict([("z", spaces.Tuple([BOX, spaces.Discrete(2)])), ("a", spaces.Dict(b=spaces.MultiBinary(3)))]),
    spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]),
]


@pytest.mark.parametrize(
    ("name", "env_args", "classes"),
    [
        ("mpe2.simple_speaker_listener_v4", {}, "1 x speaker, 1 x listener"),
        ("mpe2.simple_speaker_listener_v4", {"continuous_actions": True, "max_cycles": 6}, "1 x speaker, 1 x listener"),
        ("mpe/simple_spread-v4", {"max_cycles": 6}, "3 x agent"),
        ("mpe2.simple_tag_v4", {"max_cycles": 6}, "3 x adversary, 1 x agent"),
        ("butterfly/knights_archers_zombies-v11", {"max_cycles": 6}, "2 x archer, 2 x knight"),
        ("pettingzoo.sisl.pursuit_v6", {"max_cycles": 6}, "8 x pursuer"),
        ("lbforaging:Foraging-8x8-2p-2f-coop-v3", {}, "2 x agent"),
        ("rware:rware-tiny-4ag-v2", {"max_steps": 6}, "4 x agent"),
        ("Taxi", {"max_episode_steps": 6}, "1 x agent"),
        ("CartPole-v1", {}, "1 x agent"),
        ("vmas/simple_spread", {"max_steps": 10}, "3 x agent"),
        ("vmas/simple_speaker_listener", {"max_steps": 10, "continuous_actions": False}, "1 x speaker, 1 x listener"),
    ],
)
@pytest.mark.sampled(3)
def test_real_packages_train_save_load_and_evaluate_with_two_workers(name, env_args, classes, capsys):
    run = hetnet.fit(hetnet.Config(**SMALL | {"nprocesses": 2}, env_name=name, env_args=env_args, max_restarts=0))
    assert classes in capsys.readouterr().out and run.metrics[-1]["env_steps"] == 64
    result = hetnet.evaluate_policy(hetnet.load_policy(run.dir), 2)
    assert result == hetnet.evaluate_policy(run.policy, 2) and np.isfinite(result["team_return"])


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.sampled(5)
def test_every_space_serves_for_observations_and_actions(space):
    assert space_from_data(space_to_data(space)) == space
    run = hetnet.fit(hetnet.Config(**SMALL, lrate=1.0), env=lambda: AnySpaces(space, space))
    assert run.metrics[-1]["skipped_updates"] == 0
    assert space.contains(hetnet.load_policy(run.dir).act({"agent_0": space.sample()})["agent_0"])


@pytest.mark.parametrize("shape", [(16, 16, 3), (3, 20, 17), (84, 84), (64, 64, 1)])
def test_images_go_through_convolutions(shape):
    space = spaces.Dict(view=spaces.Box(0, 255, shape, np.uint8), speed=BOX)
    trainer = hetnet.Trainer(hetnet.Config(**SMALL), lambda: AnySpaces(space, BOX))
    trainer.compute_grad(trainer.run_batch(0)[0])
    [images] = [module for module in trainer.actor.encoders.modules() if isinstance(module, ImageEncoder)]
    assert images.layers[0].in_channels == (3 if 3 in shape else 1) and images.layers[0].weight.grad.any()


@pytest.mark.parametrize(
    ("space", "mask", "allowed"),
    [
        (spaces.Discrete(4, start=1), np.array([0, 1, 0, 1], np.int8), {(2,), (4,)}),
        (spaces.Discrete(2), [0, 0], {(0,), (1,)}),
        (spaces.MultiDiscrete([2, 3]), (np.array([0, 1]), np.array([1, 0, 1])), {(1, 0), (1, 2)}),
        (spaces.MultiDiscrete([2, 3]), np.array([0, 1, 1, 0, 1]), {(1, 0), (1, 2)}),
        (spaces.MultiBinary(3), np.array([0, 1, 2]), {(0, 1, 0), (0, 1, 1)}),
    ],
)
def test_a_masked_action_is_never_sent(space, mask, allowed):
    made = []
    run = hetnet.fit(hetnet.Config(**SMALL), env=lambda: made.append(AnySpaces(BOX, space, mask)) or made[-1])
    assert {tuple(np.ravel(action)) for env in made for action in env.actions} == allowed
    assert run.metrics[-1]["skipped_updates"] == 0


def test_a_mask_in_the_observation_binds_policy_act():
    space = spaces.Dict(observation=BOX, action_mask=spaces.MultiBinary(3))
    policy = hetnet.fit(hetnet.Config(**SMALL), env=lambda: AnySpaces(space, spaces.Discrete(3))).policy
    observed = {"agent_0": {"observation": BOX.sample(), "action_mask": np.array([0, 0, 1])}}
    assert {policy.act(observed)["agent_0"] for _ in range(30)} == {2}


def test_no_two_environments_share_a_seed_and_workers_agree_on_statistics(tmp_path):
    log = str(tmp_path / "seeds")
    config = hetnet.Config(**TINY | {"nprocesses": 3}, total_steps=96, worker_max_batches=2)
    run = hetnet.fit(config, env=lambda: Constant(seed_log=log))
    seeds = Path(log).read_text().split()
    # The 8 environments of two generations of workers, the check's second one, and the master's 2 idle ones.
    assert len(set(seeds)) == 2 * 8 + 1
    assert run.policy.trained.weights["actor.encoders.[agent].encoder.normalizer.sums"][0].item() == 96


def test_a_factory_in_the_current_folder_is_imported_only_when_trusted():
    Path("my_game.py").write_text("from toy_envs import Constant\ndef make_env(terminate): return Constant(terminate)")
    run = hetnet.fit(hetnet.Config(**SMALL, env_name="my_game:make_env", env_args={"terminate": True}))
    with pytest.raises(hetnet.BadInputError, match="trust_code"):
        hetnet.evaluate_policy(hetnet.load_policy(run.dir), 1)
    with pytest.raises(hetnet.BadInputError, match="trust_code"):
        hetnet.fit(hetnet.Config(resume=run.dir))
    assert hetnet.evaluate_policy(hetnet.load_policy(run.dir), 1, env="my_game:make_env")["team_return"] == 5
    assert hetnet.evaluate_policy(hetnet.load_policy(run.dir, trust_code=True), 1)["team_return"] == 5


@pytest.mark.parametrize("name", ["planted", "planted:x", "planted.a_v0", "planted:A-v0", "vmas/planted.py", "mpe2:x"])
def test_an_untrusted_name_runs_no_code(name):
    Path("planted.py").write_text("open('ran', 'w')")
    with pytest.raises(hetnet.BadInputError):
        hetnet_envs.make(name, trust_code=False)
    assert not Path("ran").exists()


def test_classes_can_be_set_by_hand():
    team = hetnet.check_env(Relay, 12, classes={"lead.er": "runner_1", "type": ["*_0", "runner_2"]})
    assert {kind.name: kind.agents for kind in team.classes} == {
        "type": ("runner_0", "runner_2"),
        "lead.er": ("runner_1",),
    }


def test_the_critic_reads_the_state_where_there_is_one():
    critics = [hetnet.Trainer(hetnet.Config(**SMALL), env).algorithm.critic for env in ("mpe/simple_spread-v4", Relay)]
    assert critics[0].state.layers[0].in_features == 54 and critics[1].state is None


def test_slots_and_positions_pass_through_the_adapter():
    def junction():
        return hetnet_envs.parallel_env("traffic_junction", nagents=1, add_rate_max=1.0)

    hetnet.check_env(junction, 45, comm_range=2)
    adapted, native = hetnet_envs.make(junction), junction().task
    adapted.reset(0), native.reset(0)
    for _ in range(45):
        first, second = (env.step([torch.zeros(1, 1, 1, dtype=torch.long)]) for env in (adapted, native))
        for field in ("reward", "terminated", "done"):
            assert torch.equal(getattr(first, field), getattr(second, field))
        assert torch.equal(first.observation.new_life, second.observation.new_life)


class Nameless(Relay):
    possible_agents = None


class Misshapen(Riddle):
    def step(self, actions):
        transition = super().step(actions)
        return transition._replace(reward=transition.reward[:, 0])


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Nameless, {}, "possible_agents"),
        (lambda: AnySpaces(spaces.Text(5), BOX), {}, "Text space"),
        (lambda: AnySpaces(BOX, spaces.Graph(BOX, None)), {}, "action space of agent holds a Graph"),
        ("no_such_package:Thing-v0", {}, "install"),
        ("LunarLander-v3", {}, "not installed"),
        ("predator_captur", {}, "did you mean predator_capture"),
        ("vmas/simple_spred", {}, "did you mean simple_spread"),
        ("mpe2.simple_spread_v4", {"env_args": {"agents": 3}}, "refuses env_args"),
        (lambda: Relay(spoil="nan"), {}, "runner_2 at step 3 .* NaN"),
        (lambda: Relay(spoil="shape"), {}, r"runner_2 at step 3 .* shape is \(3,\)"),
        (Relay, {"comm_range": 2}, "position.*runner_0"),
        (Relay, {"classes": {"a": "walker_*"}}, "walker_"),
        ("mpe2.simple_tag_v4", {"classes": {"all": "*"}}, "spaces differ"),
        (Misshapen, {}, "reward at step 1"),
        (Constant(), {}, "function that makes"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_the_reason(env, settings, message):
    with pytest.raises(hetnet.BadInputError, match=message):
        hetnet.check_env(env, **settings)


class Unusual(Constant):
    """Reports only its wins, has a `position` that is no point, and compares an option with a tuple."""

    def __init__(self, goal=None):
        super().__init__()
        self.goal = goal

    def reset(self, seed=None, options=None):
        self.wins = seed % 4 == 0 if seed is not None else self.wins
        return super().reset()

    def step(self, action):
        observation, *_ = super().step(action)
        over = self.time == (3 if self.wins else 1)
        info = {"position": "short"} | ({"success": True} if over and self.wins else {})
        return observation, float(self.goal == (3, 3)), over, False, info


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (bool | None, "No", False),
        ("int | None", "007", 7),
        (float, "01.5", 1.5),
        (int, "many", "many"),
        (str | None, "no", "no"),
        (Path, "007", "007"),
        (torch.Tensor, "007", "007"),
        ("NotImported", "007", "007"),
    ],
)
def test_text_is_converted_only_to_a_declared_bool_or_number(annotation, text, expected):
    def factory(option: annotation = None):
        pass

    assert repr(as_declared(factory, {"option": text})["option"]) == repr(expected)


def test_an_unusual_environment_is_read_rightly_under_any_name():
    config = hetnet.Config(**TINY, total_steps=32, env_args={"goal": (3, 3)})
    policy = hetnet.load_policy(hetnet.fit(config, env=lambda goal: Unusual(goal)).dir)
    result = hetnet.evaluate_policy(policy, 8, env=Unusual)
    assert (result["success_rate"], result["team_return"]) == (0.25, 1.5)


def test_ids_that_a_script_registers_reach_the_workers():
    gymnasium.register("Mine-v0", entry_point=Constant)
    assert hetnet.fit(hetnet.Config(**SMALL | {"nprocesses": 2}, env_name="Mine-v0")).metrics[-1]["team_return"] == 5


def test_a_partials_arguments_are_part_of_its_name():
    names = {hetnet.Config().naming(partial(Constant, terminate=own)).env_name for own in (True, False)}
    assert names == {"toy_envs:Constant<terminate=True>", "toy_envs:Constant<terminate=False>"}


def test_a_state_that_needs_living_agents_survives_the_last_step():
    class Counted(Relay):
        def state(self):
            return np.array([1 / len(self.agents)])

    assert hetnet.check_env(Counted, 12).state_space.shape == (1,)


@pytest.mark.parametrize(("bound", "scale"), [(255, 1 / 255), (1, 1), (np.finfo(np.float32).max, 1), (np.inf, 1)])
def test_images_are_scaled_only_by_real_bounds(bound, scale):
    assert ImageEncoder(spaces.Box(-bound, bound, (7, 7, 3))).scale == scale


def test_a_saved_run_keeps_its_rounds_whatever_the_default():
    flags = SMALL | {"env_name": "mpe2.simple_spread_v4", "env_args": {"max_cycles": 4}}
    old = hetnet.fit(hetnet.Config(**flags, comm_passes=1))
    for start in ({"load": old.dir}, {"resume": old.dir, "total_steps": 128}):
        assert hetnet.fit(hetnet.Config(**flags | start)).config.comm_passes == 1
