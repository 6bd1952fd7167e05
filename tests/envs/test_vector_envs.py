"""Gymnasium's vector environments and EnvPool, against a plain loop over single environments."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import hetnet
import hetnet_envs
from hetnet.rollouts.episode_statistics import EpisodeStatistics, results
from processes import TINY

ENVS, STEPS = 3, 40


class Dice(gymnasium.Env):
    """Ends by chance or after 4 steps. It reuses its array, and shows NaN once it has terminated."""

    observation_space = spaces.Dict({"sum": spaces.Box(-99, 99, (2,)), "face": spaces.Discrete(6, start=1)})
    action_space = spaces.Dict({"keep": spaces.Discrete(2), "stake": spaces.Box(0, 1, (1,))})

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.sum, self.steps = np.zeros(2, np.float32) + (options or {}).get("start", 0), 0
        return self.roll()

    def roll(self):
        self.face = int(self.np_random.integers(1, 7))
        return {"sum": self.sum, "face": self.face}, {"action_mask": np.array([1, self.face % 2]), "face": self.face}

    def step(self, action):
        reward, self.steps = self.face * float(action["stake"][0]) + action["keep"], self.steps + 1
        self.sum += self.face
        seen, info = self.roll()
        if terminated := self.face == 1:
            seen["sum"] = np.full(2, np.nan, np.float32)
        return seen, reward, terminated, self.steps == 4, info | {"success": terminated}


def vector(mode, num_envs, kind=SyncVectorEnv, make=Dice):
    return kind([make] * num_envs, autoreset_mode=mode)


def by_hand(seed):
    """Each step: what is seen, its mask, whether it is an episode's first, the reward, and how it ends."""
    env, steps = Dice(), []
    (seen, info), first = env.reset(seed=seed), True
    for _ in range(STEPS):
        before = spaces.flatten(env.observation_space, seen).tolist(), (info["action_mask"] > 0).tolist(), first
        seen, reward, terminated, truncated, info = env.step({"keep": 1, "stake": [0.5]})
        final = spaces.flatten(env.observation_space, seen).tolist() if truncated and not terminated else None
        steps.append((*before, reward, terminated, final, info["face"]))
        if first := terminated or truncated:
            seen, info = env.reset()
    return steps


SOURCES = {"one by one": Dice, **{mode.name: partial(vector, mode) for mode in AutoresetMode}}
SOURCES["subprocesses"] = partial(vector, AutoresetMode.SAME_STEP, kind=AsyncVectorEnv)


@pytest.mark.parametrize("source", SOURCES)
def test_every_step_and_every_statistic_equals_a_plain_loops(source):
    env = hetnet_envs.make(SOURCES[source], ENVS)
    env.wants_infos, statistics = ("face",), EpisodeStatistics(env, "cpu", {"face": "sum"})
    now, played, ended = env.reset(7), [[] for _ in range(ENVS)], []
    for _ in range(STEPS):
        step = env.step([torch.tensor([1, 0.5]).repeat(ENVS, 1, 1)])
        ended += statistics.add(step)[step.done]
        for row in now.active[:, 0].nonzero()[:, 0]:
            before = now.features[0][row, 0].tolist(), now.action_masks[0][row, 0].tolist(), now.new_life[row].item()
            final = step.final.features[0][row, 0].tolist() if step.truncated[row] else None
            outcome = step.reward[row].item(), step.terminated[row].item(), final, step.infos["face"][row].item()
            played[row].append((*before, *outcome))
        now = step.observation
    env.close()
    episodes = []
    for row, steps in enumerate(played):
        assert len(steps) > STEPS / 2 and steps == by_hand(7 + row)[: len(steps)]
        ends = [index + 1 for index, step in enumerate(steps) if step[4] or step[5]]
        episodes += [steps[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    found = results(statistics.sums(torch.stack(ended).sum(0)))
    expected = [[len(steps), sum(s[3] for s in steps), steps[-1][4], sum(s[6] for s in steps)] for steps in episodes]
    means = [found["episode_steps"], found["team_return"], found["success_rate"], found["info"]["face"]]
    assert means == pytest.approx(np.mean(expected, 0))


@pytest.mark.parametrize(("mode", "algo"), zip(AutoresetMode, ["ppo", "a2c", "ppo"], strict=True))
def test_each_mode_trains_and_evaluates(mode, algo):
    config = hetnet.Config(**TINY | {"eval_every": 1, "closing_seconds": 0}, algo=algo, num_epochs=2)
    assert 1 <= hetnet.fit(config, env=partial(vector, mode)).metrics[-1]["eval"]["episode_steps"] <= 4


def test_a_natively_vectorized_cartpole_is_learned():
    config = hetnet.Config(nprocesses=1, total_steps=40_000, hid_size=32, closing_seconds=0, eval_max_steps=200)
    run = hetnet.fit(config.replace(video_frames=0), env=lambda num_envs: gymnasium.make_vec("CartPole-v1", num_envs))
    assert run.metrics[-1]["eval"]["team_return"] == run.metrics[-1]["eval"]["episode_steps"] > 80  # random play: 22


def test_a_curriculum_reaches_every_episode_or_is_refused():
    env = hetnet_envs.make(partial(vector, AutoresetMode.DISABLED), 2)
    env.reset(0)
    env.set_options({"start": 50})
    for _ in range(4):
        seen = env.step([torch.zeros(2, 1, 2)]).observation.features[0]
    assert seen[..., -1].min() >= 50
    with pytest.raises(hetnet.BadInputError, match=r"AutoresetMode\.DISABLED"):
        hetnet_envs.make(partial(vector, AutoresetMode.NEXT_STEP), 2).set_options({"start": 50})


def normalized():
    return gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))


def test_normalizing_wrappers_are_saved_or_refused():
    def outside(num_envs):
        return gymnasium.wrappers.vector.NormalizeObservation(gymnasium.make_vec("CartPole-v1", num_envs))

    for env in (outside, partial(vector, AutoresetMode.NEXT_STEP, make=normalized)):
        [moments] = hetnet.fit(hetnet.Config(**TINY, num_epochs=1), env=env).policy.wrapper_statistics
        assert moments.shape == (3, 4) and moments[0, 0] > 0
    with pytest.raises(hetnet.BadInputError, match="inside an AsyncVectorEnv"):
        hetnet_envs.make(partial(vector, AutoresetMode.NEXT_STEP, kind=AsyncVectorEnv, make=normalized), 1)


def test_a_vector_environment_of_a_fixed_size_is_refused():
    with pytest.raises(hetnet.BadInputError, match="VectorEnv, so it must take num_envs"):
        hetnet_envs.make(lambda: gymnasium.make_vec("CartPole-v1", 8), 2)


def test_envpool_plays_the_episodes_of_its_seed_and_trains():
    envpool = pytest.importorskip("envpool")
    env, bare = hetnet_envs.make("envpool/CartPole-v1", 4), envpool.make_gymnasium("CartPole-v1", num_envs=4, seed=5)
    assert not torch.equal(env.reset(6).features[0], first := env.reset(5).features[0])
    assert first[:, 0].tolist() == bare.reset()[0].tolist()
    for _ in range(30):
        step, (seen, reward, terminated, *_) = env.step([torch.ones(4, 1, 1).long()]), bare.step(np.ones(4, int))
        assert step.reward[:, 0].tolist() == reward.tolist() and step.done.tolist() == terminated.tolist()
        assert step.observation.features[0][~step.done, 0].tolist() == seen[~terminated].tolist()
    assert hetnet.fit(hetnet.Config(**TINY, env_name="envpool/Pendulum-v1", num_epochs=1)).metrics
