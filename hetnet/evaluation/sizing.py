"""How many episodes an evaluation plays at once, so that large teams and long delays fit in memory."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from gymnasium import spaces

from hetnet.communication.links import PAIR_BYTES
from hetnet.evaluation.opening import one_env_per_process
from hetnet.settings.config import Config
from hetnet.system.errors import BadInputError
from hetnet.system.resources import GIGABYTE, usable_address_space, usable_memory
from hetnet_envs.tasks import TASKS, is_batched, task_options
from hetnet_envs.team import Team

BATCHED_ENVS, LOOPED_ENVS = 500, 16
EVALUATION_BYTES, AGENT_BYTES = 2**28, 4096  # roughly
_REMEDY = "lower comm_delay or the size of the team or the map, or set comm_neighbors"


def env_bytes(config: Config, team: Team) -> int:
    """The memory for one step of one environment. For an outside one, the trained `team` gives the size."""
    agents, task_bytes = len(team.agents), 0
    if config.env_name in TASKS:
        options = task_options(config.env_name, config.env_args)
        agents, task_bytes = options.team_size, options.env_bytes()
    observed = max(spaces.flatdim(kind.observation_space) for kind in team.classes)
    places, agent_bytes = config.places(agents), AGENT_BYTES + 16 * observed
    place_bytes = PAIR_BYTES
    if config.model != "independent" and (ages := config.max_age):
        # Each receiver has its own messages and losses, and the history exists twice: before and after the step.
        width = 4 * max(config.hid_size, config.num_heads * (config.head_size or 0))
        place_bytes += 4 * width + 40 * ages + (3 * places * (ages + 2) ** 2 if config.sparse else 0)
        agent_bytes += 3 * width * ages * config.comm_passes * len(team.classes)
    return task_bytes + agents * (agent_bytes + places * place_bytes)


def envs_at_once(config: Config, team: Team) -> int:
    most = BATCHED_ENVS
    if not is_batched(config.env_name):
        looped = max(LOOPED_ENVS, config.num_envs // config.nprocesses * config.threaded_envs)
        most = 1 if one_env_per_process(config) else min(looped, config.num_envs)
    return max(1, min(most, EVALUATION_BYTES // env_bytes(config, team)))


def envs_that_fit(config: Config, team: Team) -> int:
    """As `envs_at_once`, or fewer where memory is short. Refuses an evaluation for which one is too many."""
    tables = task_options(config.env_name, config.env_args).table_bytes() if config.env_name in TASKS else 0
    room, each = min(usable_memory(), usable_address_space()), env_bytes(config, team)
    if tables + each > room:
        raise BadInputError(
            f"one episode needs about {(tables + each) / GIGABYTE:,.1f} GB of memory, but {room / GIGABYTE:,.1f} GB is "
            f"available; {_REMEDY}"
        )
    return max(1, min(envs_at_once(config, team), int(room - tables) // (2 * each)))


@contextmanager
def naming_lack_of_memory() -> Iterator[None]:
    """Turns running out of memory into advice. The estimate cannot know the size of an outside environment."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)):
            raise
        raise BadInputError(f"the evaluation ran out of memory; play fewer episodes, {_REMEDY}") from None
