"""Environments as people write them train correctly, or get a one-line error with the cause and the fix."""

import enum
import json
import runpy
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

import hetnet
import hetnet_envs
from hetnet.__main__ import dispatch
from hetnet.deployment.onboard import spaces as onboard
from hetnet.storage.checkpoints import find_checkpoint
from hetnet_envs.spaces import ActionLayout, space_to_data
from hetnet_envs.wrappers.key_order import KeyOrder
from processes import TINY
from toy_envs import AnySpaces, Constant, Riddle

QUICK = TINY | {"model": "independent", "memory": "none", "num_envs": 16, "lrate": 0.02, "total_steps": 2500}
BRIEF = TINY | {"total_steps": 32}


def returns(policy, env, episodes=60):
    return hetnet.evaluate_policy(policy, episodes, env, greedy=True)["team_return"]


class Forbidden(gymnasium.Env):
    """Action 2 is allowed in the first room alone, and time runs out in the second."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.room = 0
        return 0, {}

    def step(self, action):
        self.room = 1
        return 1, 0.0, False, True, {}

    def action_masks(self):
        return np.array([True, True, self.room == 0])


class ForbiddenPair(ParallelEnv):
    metadata, possible_agents = {"name": "pair"}, ("a",)

    def observation_space(self, agent):
        return Forbidden.observation_space

    def action_space(self, agent):
        return Forbidden.action_space

    def reset(self, seed=None, options=None):
        self.agents = ["a"]
        return {"a": 0}, {}

    def step(self, actions):
        self.agents = []
        return {"a": 1}, {"a": 0.0}, {"a": False}, {"a": True}, {}

    def action_masks(self, agent):
        return [True, True, bool(self.agents)]


@pytest.mark.parametrize("env", [Forbidden, ForbiddenPair])
def test_the_final_observation_has_its_mask(env):
    batch = hetnet_envs.make(env)
    batch.reset(0)
    step = batch.step([torch.zeros(1, 1, 1, dtype=torch.long)])
    assert step.final.action_masks[0].flatten().tolist() == [True, True, False]
    assert step.observation.action_masks[0].all()


class Temptation(Forbidden):
    """From the hall, 0 ends it with 1, and 1 leads to the vault. Its prize of 5 is allowed only with the key."""

    def reset(self, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.room = int(self.np_random.integers(2))
        self.has_key = bool(self.room)
        return self.room, {}

    def step(self, action):
        if (self.room, action) == (0, 1):
            self.room = 1
            return 1, 0.0, False, True, {}
        return self.room, [[1.0, 0, 0], [0, 0, 5.0]][self.room][action], True, False, {}

    def action_masks(self):
        return np.array([True, True, self.has_key])


def test_iql_does_not_go_for_a_prize_that_the_mask_forbids():
    settings = QUICK | {"algo": "iql", "replay_steps": 0, "rollout_steps": 1, "last_action": False}
    policy = hetnet.fit(env=Temptation, **settings).policy
    assert policy.act({"agent_0": 0}, {"agent_0": {"action_mask": [1, 1, 0]}}, greedy=True) == {"agent_0": 0}


class MaskedRiddle(Riddle):
    def _observe(self):
        return super()._observe()._replace(action_masks=(torch.ones(self.num_envs, 1, 2, dtype=torch.bool),) * 2)


@pytest.mark.parametrize(
    ("env", "agent", "takes_bare_infos"),
    [
        (Forbidden, "agent_0", False),
        (MaskedRiddle, "seer_0", False),
        (partial(AnySpaces, spaces.Discrete(2), spaces.Discrete(2), [1, 0]), "agent_0", True),
    ],
)
def test_a_policy_that_was_trained_with_masks_asks_for_them(env, agent, takes_bare_infos):
    folder = hetnet.fit(env=env, **BRIEF).dir
    policy, alone = hetnet.load_policy(folder), hetnet.load_agent(folder, agent)
    for infos in (None, *([] if takes_bare_infos else [{agent: {}}])):
        with pytest.raises(hetnet.BadInputError, match=r"trained with an action mask.*\"action_mask\": mask"):
            policy.act({agent: 0}, infos)
        with pytest.raises(ValueError, match="trained with an action mask"):
            alone.observe(0, infos and infos[agent])
    assert agent in policy.act({agent: 0}, {agent: {} if takes_bare_infos else {"action_mask": None}})


def test_a_boolean_mask_says_which_switches_may_be_on():
    space, mask = spaces.MultiBinary(3), [True, True, False]
    expected = [True, True, True, True, True, False]
    assert ActionLayout(space).flatten_mask(mask).tolist() == expected
    assert onboard.allowed_options(space_to_data(space), np.array(mask)) == expected
    assert ActionLayout(space).flatten_mask(np.array([0, 1, 2], np.int8)).tolist() == [1, 0, 0, 1, 1, 1]


class Part(enum.Enum):
    CUE, NOISE = "c", "n"


class Keyed(gymnasium.Env):
    """Repeat the cue under the cue's key."""

    def __init__(self, keys=("cue", "noise"), reverse=False):
        self.keys, parts = keys, [(key, spaces.Discrete(2)) for key in keys]
        self.observation_space = self.action_space = spaces.Dict(parts[::-1] if reverse else parts)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = dict(zip(self.keys, self.np_random.integers(2, size=2), strict=True))
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action[self.keys[0]] == self.seen[self.keys[0]]), True, False, {}


@pytest.mark.parametrize("keys", [("cue", "noise"), tuple(Part)], ids=["text", "enum"])
def test_a_dict_is_matched_by_key_wherever_the_policy_goes(keys):
    reverse = partial(Keyed, keys, reverse=True)
    folder = hetnet.fit(env=partial(Keyed, keys), **QUICK).dir
    policy, agent, env = hetnet.load_policy(folder), hetnet.load_agent(folder, "agent_0"), reverse()
    assert returns(policy, partial(Keyed, keys)) == returns(policy, reverse) == 1
    assert returns(hetnet.fit(env=reverse, load=folder, **BRIEF, lrate=1e-9).policy, reverse) == 1
    for seed in range(8):
        seen, _ = env.reset(seed=seed)
        agent.observe(seen)
        assert env.step(policy.act({"agent_0": seen}, greedy=True)["agent_0"])[1] == env.step(agent.act(True))[1] == 1
    assert env.action_space.contains(policy.act({"agent_0": seen})["agent_0"]) and agent.observe(seen) is None
    assert agent.act().get(keys[0]) in (0, 1)
    with pytest.raises(hetnet.BadInputError, match="has the keys"):
        returns(policy, partial(Keyed, ("x", "y")))


def test_reordered_columns_are_those_of_gymnasiums_own_flattening():
    def team(order):
        item = spaces.Dict([("a", spaces.Discrete(2)), ("b", spaces.Box(0, 1, (2,)))][::order])
        parts = [("n", spaces.MultiDiscrete([2, 3])), ("t", spaces.Tuple([item])), ("x", spaces.Box(0, 1, (1,)))]
        seen = spaces.Dict([*parts, ("s", hetnet_envs.BoundedSequence(item, 3))][::order])
        return hetnet_envs.Team([hetnet_envs.AgentClass("c", ["c"], seen, spaces.Dict(parts[::order]))])

    (given,), (trained,) = team(1).classes, team(-1).classes
    order, seen, action = KeyOrder(team(1), team(-1)), given.observation_space.sample(), given.action_space.sample()
    flat = hetnet_envs.Observation((torch.tensor(spaces.flatten(given.observation_space, seen)),), None)
    assert order.observation(flat).features[0].tolist() == spaces.flatten(trained.observation_space, seen).tolist()
    theirs, ours = (torch.tensor(ActionLayout(kind.action_space).to_columns(action)) for kind in (given, trained))
    assert order.actions([ours])[0].equal(theirs) and order.ordered_actions([theirs])[0].equal(ours)


class Offset(gymnasium.Env):
    """Say whether the reading is high. One reading tells nothing without the statistics of others."""

    observation_space, action_space = spaces.Box(0, 2000, (1,)), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.high = int(self.np_random.integers(2))
        return np.float32([1000 + self.high]), {}

    def step(self, action):
        return np.float32([1000.5]), float(action == self.high), True, False, {}


def normalized():
    return gymnasium.wrappers.NormalizeObservation(Offset())


@pytest.mark.sampled(1)
@pytest.mark.parametrize("workers", [{}, {"nprocesses": 2, "strategy": "downpour"}], ids=str)
def test_a_normalizing_wrappers_statistics_are_part_of_the_policy(workers, caplog):
    hetnet.fit(env=normalized, run_dir="run", **QUICK | workers)
    policy = hetnet.load_policy("run")
    [[count], [total], _] = policy.wrapper_statistics[0]
    assert count > 5000 and total / count == pytest.approx(1000.5, abs=0.03) and returns(policy, normalized, 16) == 1
    for seed in range(8):
        policy.restore_wrappers(env := normalized())
        assert policy.act({"agent_0": env.reset(seed=seed)[0]}, greedy=True)["agent_0"] == env.unwrapped.high
    assert not caplog.text
    hetnet.load_policy("run").act({"agent_0": [0.0]})
    assert "restore_wrappers" in caplog.text
    hetnet.fit(env=normalized, resume="run", total_steps=2700)
    assert count < find_checkpoint("run").wrapper_statistics[0][0, 0] < 1.2 * count


@pytest.mark.parametrize("shape", [(4, 32, 32, 3), (4, 3, 32, 32), (32, 32, 3, 4)])
def test_stacked_frames_go_through_convolutions(shape):
    env = partial(AnySpaces, spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2))
    [encoder] = hetnet.Trainer(hetnet.Config(**TINY), env).actor.encoders[0].encoder.images
    rows = np.moveaxis(np.zeros(shape, np.float32), shape.index(32), -1)
    rows[...] = np.arange(32)
    pixels = encoder._pixels(torch.tensor(np.moveaxis(rows, -1, shape.index(32)).flatten()))
    assert encoder.layers[0].in_channels == 12 and (pixels == torch.arange(32.0)[:, None, None]).all()


class Legacy(ParallelEnv):
    """The heir ends at once, with 0.3 for action 0. Action 1 pays it 1, `wait` steps later."""

    metadata, possible_agents = {"name": "legacy"}, ("heir", "clerk")

    def __init__(self, wait=2):
        self.wait = wait

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        self.waits = actions["heir"] if self.time == 1 else self.waits
        over = self.time == 1 + self.wait
        rewards = {"heir": float(self.waits) if over else 0.3 * (self.time == 1 and not self.waits), "clerk": 0.0}
        ended = {agent: agent == "heir" or over for agent in self.agents}
        seen = {agent: 1 + self.waits if agent == "heir" else 0 for agent in self.agents}
        self.agents = [agent for agent in self.agents if not ended[agent]]
        return seen, rewards, ended, dict.fromkeys(ended, False), {}


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("algo", "wait"), [("ppo", 2), ("ppo", 5), ("iql", 2), ("vdn", 2)])
def test_a_reward_after_an_agents_end_is_learned_from(algo, wait):
    settings = {"algo": algo, "replay_steps": 0, "total_steps": 2000 * wait, "num_envs": 32, "hid_size": 16}
    trained = hetnet.fit(env=partial(Legacy, wait), **settings, nprocesses=1, eval_every=0)
    assert returns(trained.policy, partial(Legacy, wait), 4) == 1


def test_terminated_agents_neither_send_nor_receive_while_they_wait_for_a_reward():
    env = hetnet_envs.make(Legacy)
    env.credit_late_rewards()
    env.reset(0)
    steps = [env.step([torch.ones(1, 1, 1, dtype=torch.long)] * 2) for _ in range(6)]
    assert [step.terminated[0, 0].item() for step in steps] == [True, False, False, False, False, True]
    waiting = steps[4].observation
    assert waiting.active.all() and waiting.hears[0].tolist() == [[False, False], [False, True]]


class NoInfo(Constant):
    def reset(self, seed=None, options=None):
        return np.zeros(2, np.float32)


class NoSeed(Constant):
    def reset(self):
        return np.zeros(1, np.float32)


class FourValues(Constant):
    def step(self, action):
        return np.zeros(1, np.float32), 0.0, False, {}


class ByAgent(Constant):
    def reset(self, seed=None, options=None):
        return {"a": np.zeros(1, np.float32)}, {}


class AllDone(Constant):
    observation_space, action_space = spaces.Dict(a=spaces.Discrete(2)), spaces.Dict(a=spaces.Discrete(2))

    def reset(self, seed=None, options=None):
        return {"a": 0}, {}

    def step(self, action):
        return {"a": 0}, {"a": 0.0}, {"__all__": False}, {"__all__": False}, {}


class MultiAgentEnv(gymnasium.Env):
    pass


class OldParallel(Legacy):
    def reset(self, seed=None, options=None):
        return super().reset()[0]


class NeverEmpty(Legacy):
    def step(self, actions):
        return dict.fromkeys(actions, 0), {}, {"__all__": True}, {}, {}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        *((env, "old Gym interface.*shimmy") for env in (NoInfo, NoSeed, FourValues)),
        (lambda: gymnasium.wrappers.TimeLimit(FourValues(), 5), "old Gym interface.*shimmy"),
        *((env, "RLlib's.*wrap it in a pettingzoo") for env in (ByAgent, AllDone, MultiAgentEnv, NeverEmpty)),
        (OldParallel, "old PettingZoo interface.*observations, infos"),
        (object, "wrap one agent in a gymnasium.Env"),
    ],
)
def test_an_unsupported_interface_gets_an_error_that_says_how_to_convert_it(env, message):
    with pytest.raises(hetnet.BadInputError, match=message):
        hetnet.fit(env=env, **BRIEF)


def test_a_gymnasium_reset_may_insist_on_its_options():
    class Insistent(Constant):
        def reset(self, *, seed, options):
            return super().reset(seed)

    assert str(hetnet.check_env(Insistent, 6)) == "1 x agent"


class Crates(Constant):
    def reset(self, seed=None, options=None):
        self.crates, self.wind = len(range(options["crates"])), options["wind"]
        return super().reset(seed)

    def step(self, action):
        Crates.seen.add((self.crates, self.wind))
        return super().step(action)


def test_a_curriculum_that_is_written_in_whole_numbers_gives_them(capsys):
    Crates.seen = set()
    hetnet.fit(env=Crates, curriculum={"crates": "2:6", "wind": "0:1"}, **TINY, total_steps=640)
    crates, winds = map(set, zip(*Crates.seen, strict=True))
    assert crates == {2, 3, 4, 5, 6} and len(winds) > 10 and "crates in whole numbers" in capsys.readouterr().out


class Mission(spaces.Space):
    def __init__(self):
        super().__init__(dtype=str)

    def sample(self, mask=None):
        return "get to the green goal square"


@pytest.mark.parametrize("text", [Mission(), spaces.Text(5)], ids=["minigrid", "text"])
def test_text_in_a_dict_is_left_out_with_a_warning(text, caplog):
    env = partial(AnySpaces, spaces.Dict(image=spaces.Box(0, 9, (7, 7, 3)), mission=text), spaces.Discrete(2))
    policy = hetnet.load_policy(hetnet.fit(env=env, **BRIEF).dir)
    assert caplog.messages == ["warning: training without the text in the observations: mission"]
    assert policy.act({"agent_0": env().reset(0)[0]})["agent_0"] in (0, 1)


def test_a_parallel_environment_need_not_inherit():
    duck = type(
        "Duck", (), {name: member for name, member in vars(Legacy).items() if not name.startswith("__")} | {"wait": 2}
    )
    finished = hetnet.fit(env=duck, **BRIEF | {"eval_every": 1, "eval_episodes": 2, "video_frames": 5})
    assert finished.metrics[-1]["eval"]["episode_steps"] == 3


class NoNewLife(Riddle):
    def step(self, actions):
        result = super().step(actions)
        return result._replace(observation=result.observation._replace(new_life=result.terminated & False))


def test_a_batched_environment_must_set_new_life_after_a_restart():
    with pytest.raises(hetnet.BadInputError, match="new_life is false"):
        hetnet.check_env(NoNewLife)
    with pytest.raises(hetnet.TrainingError, match="new_life is false"):
        hetnet.fit(env=NoNewLife, **BRIEF)


class Bumps(Constant):
    def reset(self, seed=None, options=None):
        self.episode = getattr(self, "episode", 0) + (seed is None)
        return super().reset(seed)

    def step(self, action):
        return *super().step(action)[:4], {"collisions": 1} if self.episode % 2 and self.time == 1 else {}


def test_a_sum_counts_the_episodes_that_never_gave_it():
    settings = TINY | {"rollout_steps": 10, "total_steps": 160, "info_metrics": {"collisions": "sum"}}
    assert hetnet.fit(env=Bumps, **settings).metrics[-1]["info"] == {"collisions": 0.5}


@pytest.mark.slow
def test_an_export_reads_enum_keys_and_holds_the_wrappers_statistics():
    for name, env in {"keyed": partial(Keyed, tuple(Part)), "normalized": normalized}.items():
        assert dispatch(["export", str(hetnet.fit(env=env, **QUICK).dir), "--out", name]) == 0
    agent, env = runpy.run_path("keyed/hetnet_agent.py")["Agent"]("keyed", "agent_0"), Keyed(tuple(Part))
    assert all(agent.observe(env.reset(seed=seed)[0]) or env.step(agent.act(True))[1] for seed in range(8))
    [moments] = json.loads(Path("normalized/manifest.json").read_text())["wrapper_statistics"]
    assert moments == {"mean": [pytest.approx(1000.5, abs=0.03)], "var": [pytest.approx(0.125, abs=0.01)]}
