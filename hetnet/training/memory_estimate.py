"""Refusing a run that cannot fit in memory, before anything large is made."""

import torch
from gymnasium import spaces

from hetnet.learning.assembly import Plugins
from hetnet.policies.critics.critic import MAX_STATE_SIZE
from hetnet.settings.config import Config
from hetnet.system.errors import BadInputError
from hetnet.system.resources import machine_count, usable_memory
from hetnet_envs.team import Team

GIGABYTE = 2**30
PROCESS_BYTES = 60 * 2**20  # of a worker, beyond what it shares with the fork server


def rollout_bytes(config: Config, team: Team, plugins: Plugins) -> float:
    """An estimate for one machine: what is recorded for a batch, and the graph of one update."""
    agents, width = len(team.agents), max(config.hid_size, config.num_heads * (config.head_size or 0))
    observed = sum(len(kind.agents) * spaces.flatdim(kind.observation_space) for kind in team.classes)
    if team.state_space is not None and config.critic_state and spaces.flatdim(team.state_space) <= MAX_STATE_SIZE:
        observed += spaces.flatdim(team.state_space)
    pair_size = width if config.use_binary and config.lossy_comm else plugins.model.pair_size(config)
    pairs = agents * agents * pair_size * config.comm_passes
    graph = agents * width * (16 + 5 * config.comm_passes) + pairs + 2 * observed
    recorded = 3 * observed + 4 * agents * width
    in_graph = 1 if plugins.algo.keeps_graph else 1 / config.minibatches
    return 4 * config.batch_steps / machine_count() * (recorded + graph * max(in_graph, 1 / config.rollout_steps))


def require_memory(config: Config, team: Team, plugins: Plugins) -> None:
    needed, place = rollout_bytes(config, team, plugins), "of memory"
    if config.device == "cpu":
        needed, available = needed + config.nprocesses * PROCESS_BYTES, usable_memory()
    else:
        gpus = min(config.nprocesses, torch.cuda.device_count()) if config.device == "cuda" else 1
        available, place = gpus * torch.cuda.get_device_properties(config.device).total_memory, "of GPU memory"
    if needed > available:
        raise BadInputError(
            f"num_envs {config.num_envs:,} by rollout_steps {config.rollout_steps:,}, with {len(team.agents)} agents "
            f"and {config.nprocesses} workers, needs about {needed / GIGABYTE:,.1f} GB {place}, but "
            f"{available / GIGABYTE:,.1f} GB is available; lower one of them"
        )
