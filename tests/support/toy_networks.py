"""Networks with random weights on made-up teams."""

import numpy as np
import torch
from gymnasium import spaces

from hetnet import Config, Policy
from hetnet.runs.assembly import assemble, find_plugins
from hetnet.storage.saved_actors import TrainedActor
from hetnet_envs import AgentClass, Observation, Team

VARIANTS = {
    "hetnet": {},
    "hetnet_paper": {"residual": False, "comm_passes": 3, "memory": "lstm"},
    "binary": {"use_binary": True},
    "hetnet_gated": {"gated": True},
    "binary_ste": {"use_binary": True, "binarizer": "ste"},
    "commnet": {"model": "commnet"},
    "commnet_binary": {"model": "commnet", "use_binary": True},
    "ic3net": {"model": "ic3net"},
    "ic3net_binary": {"model": "ic3net", "use_binary": True},
    "tarmac": {"model": "tarmac"},
    "tarmac_binary": {"model": "tarmac", "use_binary": True, "memory": "lstm"},
    "magic": {"model": "magic"},
    "magic_binary": {"model": "magic", "use_binary": True},
    "independent": {"model": "independent"},
}
EVERY_SPACE = spaces.Dict(
    pair=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(-2, 3, (2, 2))]),
    dials=spaces.MultiDiscrete([2, 3], start=[5, -1]),
    switches=spaces.MultiBinary(3),
    whole=spaces.Box(0, 9, (2,), np.int32),
    free=spaces.Box(-np.inf, np.inf, (1,)),
)


def make_team(*counts):
    return Team(
        [
            AgentClass(f"c{i}", [f"c{i}_{j}" for j in range(n)], spaces.Box(-9, 9, (3 + i,)), spaces.Discrete(2 + i))
            for i, n in enumerate(counts)
        ],
        spaces.Box(-9, 9, (4,)),
    )


def scramble(module, scale=0.4):
    """Several weights start at zero, which would make many a test pass by default."""
    with torch.no_grad():
        for param in module.parameters():
            param.normal_(0, scale)
    return module


def make_algorithm(team, model=None, **settings):
    config = Config(**{"hid_size": 8, "num_heads": 2} | settings).naming(model=model)
    return scramble(assemble(team, find_plugins(config, model=model), config))


def make_actor(team, **settings):
    return make_algorithm(team, **settings).actor


def make_policy(team, seed=0, **settings):
    torch.manual_seed(seed)
    algorithm = make_algorithm(team, **settings)
    return Policy(TrainedActor(algorithm.settings, team, algorithm.state_dict(), algorithm.actor.parts, {}))


def value_of(critic, decision):
    observation = decision.inputs.observation
    return critic(decision.outputs.features, observation, observation.new_life[..., 0] * 3.0)


def observe(team, envs=5, **fields):
    features = tuple(torch.randn(envs, len(kind.agents), *kind.observation_space.shape) for kind in team.classes)
    new_life = torch.zeros(envs, len(team.agents), dtype=torch.bool)
    optional = {"positions": torch.rand(envs, len(team.agents), 2), "state": torch.randn(envs, 4)}
    return Observation(features, new_life, **optional | fields)
