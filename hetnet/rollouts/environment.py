"""From settings to the environment that a policy meets."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from hetnet.rollouts.filtering import Filtered
from hetnet.rollouts.lineup import Lineup
from hetnet.rollouts.opponents.opposed import Opposed
from hetnet.rollouts.opponents.players import make_player
from hetnet.rollouts.opponents.pool import OpponentPool
from hetnet.settings.best_metric import parse_best_metric
from hetnet.settings.config import Config
from hetnet.system.errors import BadInputError
from hetnet_envs.adapters.adapter import Adapter
from hetnet_envs.adapters.normalizing_wrappers import WrapperStatistics
from hetnet_envs.interface import TeamEnv
from hetnet_envs.registry import Factory, make
from hetnet_envs.support.errors import refuse_unknown
from hetnet_envs.team import Team
from hetnet_envs.wrappers.key_order import KeyOrder, Reordered
from hetnet_envs.wrappers.regrouping import OneClassEach
from hetnet_envs.wrappers.wrapper import layers


def make_environment(
    config: Config,
    source: Factory | str,
    num_envs: int,
    device: torch.device,
    reset_options: Mapping[str, Any],
    lineup: Lineup,
    like: Team | None = None,
    trusted: bool = True,
) -> TeamEnv:
    """With `like`, agents and the keys of Dict spaces come in that team's order, whatever the environment's is."""
    env = make(
        source,
        num_envs,
        device,
        options=config.env_args,
        classes=config.classes,
        trust_code=trusted,
        reset_options=reset_options,
        max_set_size=config.max_set_size,
        threaded=config.threaded_envs,
        agent_order=like.agents if like else (),
    )
    try:
        if reset_options:
            env.set_options(reset_options)
        if config.sides:
            if isinstance(getattr(type(env), "team", None), property):
                raise BadInputError(
                    f"the team of {type(env).__name__} is a property, so give it Team(sides=...) itself"
                )
            env.team = replace(env.team, sides=config.sides)
        opposed = _opposed(env, config, device, lineup) if config.opponents else env
        action_filter = lineup.action_filter(config.action_filter, opposed.team)
        filtered = Filtered(opposed, action_filter) if action_filter else opposed
        regrouped = OneClassEach(filtered) if config.own_weights else filtered
        order = like and KeyOrder(regrouped.team, like)
        return Reordered(regrouped, order) if order and order.differs else regrouped
    except BaseException:
        with suppress(Exception):  # the first error is the one to tell
            env.close()
        raise


def adapter_of(env: TeamEnv) -> Adapter | None:
    """The adapter of a PettingZoo or Gymnasium environment under any wrappers, or None for a batched environment."""
    innermost = layers(env)[-1]
    return innermost if isinstance(innermost, Adapter) else None


def wrapper_statistics(env: TeamEnv) -> WrapperStatistics:
    adapter = adapter_of(env)
    return adapter.statistics if adapter else WrapperStatistics()


def _opposed(env: TeamEnv, config: Config, device: torch.device, lineup: Lineup) -> Opposed:
    if not env.team.sides:
        raise BadInputError("opponents needs sides, as in --sides red='red_*' blue='blue_*'")
    refuse_unknown(config.opponents, env.team.sides, "side")
    fixed = config.fixed_opponents
    players = {side: make_player(name, env.team, side, config, device, lineup) for side, name in fixed.items()}
    pooled = [side for side in config.opponents if side not in fixed]
    return Opposed(env, players, OpponentPool(env.team, pooled, config, device, lineup) if pooled else None, device)


def require_learners(env: TeamEnv, config: Config) -> None:
    learning = len(env.team.sides) - len(env.team.opponents)
    if not env.team.own_agents:
        raise BadInputError("opponents names a player for every side, so nobody would learn")
    if learning > 1 and parse_best_metric(config.best_metric).name == "success_rate":
        raise BadInputError(
            f"each side has its own success, so best_metric must be like {next(iter(env.team.sides))}/success_rate"
        )
    if learning == 1 and len(config.opponents) > len(config.fixed_opponents):
        raise BadInputError("self_play needs another side that learns, to play against the earlier selves")
