"""Networks with random weights on made-up teams."""

import torch
from gymnasium import spaces

from hetnet import Config
from hetnet.policies.methods import find_method
from hetnet.policies.network import TeamNetwork
from hetnet_envs import AgentClass, Observation, Team

VARIANTS = {
    "hetnet": {},
    "hetnet_paper": {"residual": False, "comm_passes": 3, "memory": "lstm"},
    "binary": {"use_binary": True},
    "binary_ste": {"use_binary": True, "binarizer": "ste"},
    "commnet": {"model": "commnet", "comm_passes": 2},
    "ic3net": {"model": "ic3net"},
    "tarmac": {"model": "tarmac"},
    "magic": {"model": "magic"},
    "independent": {"model": "independent"},
}


def make_team(*counts):
    return Team(
        [
            AgentClass(f"c{i}", [f"c{i}_{j}" for j in range(n)], spaces.Box(-9, 9, (3 + i,)), spaces.Discrete(2 + i))
            for i, n in enumerate(counts)
        ]
    )


def scramble(module, scale=0.4):
    """Several weights start at zero, which would make many a test pass by default."""
    with torch.no_grad():
        for param in module.parameters():
            param.normal_(0, scale)
    return module


def make_network(team, **settings):
    config = Config(hid_size=8, num_heads=2, **settings)
    return scramble(TeamNetwork(team, find_method(config.model), config, config))


def observe(team, envs=5, **fields):
    features = tuple(torch.randn(envs, len(kind.agents), *kind.observation_space.shape) for kind in team.classes)
    new_life = torch.zeros(envs, len(team.agents), dtype=torch.bool)
    return Observation(features, new_life, **{"positions": torch.rand(envs, len(team.agents), 2)} | fields)
