"""An environment that is open only for a while, to check a run or to evaluate."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from hetnet.rollouts.environment import make_environment, wrapper_statistics
from hetnet.rollouts.lineup import Lineup
from hetnet.settings.config import Config
from hetnet.system.randomness import PrivateStreams
from hetnet.system.resources import machine_count
from hetnet.system.user_code import close_quietly, keeping_folder, user_code
from hetnet_envs.interface import TeamEnv
from hetnet_envs.registry import Factory, load
from hetnet_envs.team import Team


def one_env_per_process(config: Config) -> bool:
    """With one environment for each worker, the simulator may allow no more, so no process may ever hold two."""
    return config.num_envs <= config.nprocesses * machine_count()


@contextmanager
def opened(
    what: str,
    config: Config,
    source: Factory | str,
    num_envs: int,
    trusted: bool,
    reset_options: Mapping[str, Any],
    lineup: Lineup,
    device: torch.device,
    like: Team | None = None,
    statistics: Sequence[Any] = (),
) -> Iterator[TeamEnv]:
    """The block runs under `worker_timeout`, and leaves the caller's random streams and current folder unchanged.

    `like` is the team that a policy was trained on, and `statistics` what the environment's wrappers had learned.
    """
    if device.type == "cuda":
        torch.cuda.init()  # or the caller's generators there could not be set aside
    with PrivateStreams(), ExitStack() as stack, user_code(what, config.worker_timeout, starting=True):
        load(source, trusted)  # a module that changes the folder as it is imported will not do so again
        stack.enter_context(keeping_folder())
        env = make_environment(config, source, num_envs, device, reset_options, lineup, like, trusted)
        stack.callback(close_quietly, env.close, config.worker_timeout)
        if statistics and wrapper_statistics(env).fits(statistics):
            wrapper_statistics(env).write(statistics, frozen=True)
        yield env
