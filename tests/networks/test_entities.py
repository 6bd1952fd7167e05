"""Declared layouts, actions that point, and graphs."""

import numpy as np
import pytest
import torch
from gymnasium import Env, spaces

import hetnet
from hetnet.__main__ import dispatch
from hetnet.deployment.onboard.spaces import flatten
from hetnet.networks.actor import Actor
from hetnet.runs.assembly import find_plugins
from hetnet.settings.plugins import KINDS
from hetnet_envs import AgentClass, BoundedGraph, Entities, Observation, Pointer, Team
from hetnet_envs.adapters import flattening
from hetnet_envs.spaces import space_from_data, space_to_data
from processes import TINY


class Largest(Env):
    """Pointing at the largest of the crates that are there pays 1, or the smallest if told so."""

    def __init__(self, crates=4):
        self.crates = crates
        self.observation_space, self.action_space = Entities(crates=(crates, 2), told=1), Pointer(1, "crates", crates)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        sizes, there = self.np_random.uniform(-1, 1, self.crates), self.np_random.permutation(self.crates) > 0
        told = self.np_random.choice([-1, 1])
        self.right = 1 + np.where(there, told * sizes, -2).argmax()
        return np.float32([*(np.stack([sizes, there], 1) * there[:, None]).ravel(), told]), {}

    def step(self, action):
        reward = float(action == self.right)
        return self.reset()[0], reward, True, False, {}


class Downstream(Env):
    """Pointing at the node that the marked one's edge leads to pays 1."""

    observation_space = spaces.Dict(net=spaces.Graph(spaces.Box(0, 1, (1,)), spaces.Discrete(2)))
    action_space = Pointer(0, "net", 5)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        ring = self.np_random.permutation(self.np_random.integers(3, 6))
        self.right, links = ring[1], np.stack([ring, np.roll(ring, -1)], 1)
        marks = np.float32(np.arange(len(ring)) == ring[0])[:, None]
        return {"net": spaces.GraphInstance(marks, ring % 2, links)}, {}

    def step(self, action):
        reward = float(action == self.right)
        return self.reset()[0], reward, True, False, {}


LEARNING = TINY | {"num_envs": 32, "hid_size": 16, "model": "independent", "memory": "none", "total_steps": 6000}


@pytest.mark.parametrize(
    "more", [{}, pytest.param({"algo": "iql", "replay_steps": 0, "total_steps": 20_000}, marks=pytest.mark.slow)]
)
def test_one_policy_points_among_any_number(more):
    policy = hetnet.load_policy(hetnet.fit(**LEARNING | more, env=Largest).dir)
    assert hetnet.evaluate_policy(policy, 100, Largest, greedy=True, env_args={"crates": 9})["agent_return"] > 0.8


@pytest.mark.slow
def test_a_pointer_follows_a_graphs_edges():
    run = hetnet.fit(**LEARNING, env=Downstream, max_set_size=5)
    assert hetnet.evaluate_policy(run.policy, 50, greedy=True, max_set_size=7)["agent_return"] == 1


@pytest.mark.parametrize("model", KINDS["model"].built_in)
def test_the_entities_order_only_reorders_the_logits(model):
    config = hetnet.Config(model=model, hid_size=8)
    team = Team([AgentClass("a", ["a_0", "a_1"], Entities(own=2, foes=(3, 2)), Pointer(2, "foes", 3))])
    actor, seen = Actor(team, find_plugins(config).parts, config), torch.randn(1, 2, 4, 2)
    seen[:, :, 2] = 0

    def logits(rows):
        observation = Observation((seen[:, :, rows].flatten(2),), torch.ones(1, 2, dtype=torch.bool))
        return actor.act(observation, actor.initial_memory(1), noiseless=True).outputs.distributions[0][0, 0]

    plain, shuffled = logits([0, 1, 2, 3]), logits([0, 3, 1, 2])
    assert torch.allclose(shuffled, plain[:, [0, 1, 4, 2, 3]], atol=1e-6)
    assert (plain[:, 3] < -1e8).all() and (plain[:, 2] != plain[:, 4]).all()


@pytest.mark.parametrize("edges", [None, spaces.Discrete(3), spaces.Box(0, 1, (2,))])
def test_a_graph_is_flattened_alike_everywhere_and_comes_back(edges):
    space = BoundedGraph(spaces.Box(0, 1, (2,)), edges, 4, 6)
    data = space_to_data(space)
    assert space_from_data(data) == space
    for graph in (space.sample() for _ in range(20)):
        flat = spaces.flatten(space, graph)
        assert np.array_equal(flat, flattening.flatten(space, [graph])[0]) and np.array_equal(
            flat, flatten(data, graph)
        )
        assert np.array_equal(spaces.unflatten(space, flat).edge_links, graph.edge_links)
    with pytest.raises(ValueError, match="not among its 1"):
        spaces.flatten(space, spaces.GraphInstance(np.zeros((1, 2)), None, np.array([[0, 1]])))


@pytest.mark.slow
@pytest.mark.parametrize("env", [Largest, Downstream])
def test_they_are_exported(env):
    run = hetnet.fit(**TINY, env=env, total_steps=32, max_set_size=5)
    assert dispatch(["export", str(run.dir), "--out", "team", "--episodes", "0"]) == 0


@pytest.mark.parametrize(
    ("pointer", "message"),
    [(Pointer(1, "crate", 4), "its sets of entities are: crates"), (Pointer(1, "crates", 3), "room for 4")],
)
def test_a_pointer_that_does_not_fit_is_refused(pointer, message):
    def make():
        env = Largest()
        env.action_space = pointer
        return env

    with pytest.raises(hetnet.BadInputError, match=message):
        hetnet.check_env(make)
