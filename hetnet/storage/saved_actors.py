"""Building an actor from trained weights, for any team or part of one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.networks.actor import Actor, ActorParts
from hetnet.networks.heads import ActionHead
from hetnet.networks.transfer import load_actor
from hetnet.settings.config import Config
from hetnet.settings.plugins import find_plugin
from hetnet.storage.checkpoints import Checkpoint, find_checkpoint
from hetnet.system.randomness import PrivateStreams
from hetnet_envs.team import Team


class TrainedActor(NamedTuple):
    config: Config
    team: Team
    weights: Mapping[str, Tensor]  # an algorithm's
    parts: ActorParts
    scalars: Mapping[str, float]
    has_scaled_observations: bool = False  # by a wrapper of its environment

    def actor_for(self, team: Team, device: torch.device) -> Actor:
        config = self.config
        if isinstance(config.comm_range, dict):  # one side lacks the others' classes
            absent = {kind.origin for kind in self.team.classes} - {kind.origin for kind in team.classes}
            ranges = {name: distance for name, distance in config.comm_range.items() if name not in absent}
            config = config.replace(comm_range=ranges)
        with PrivateStreams():  # first weights draw from the caller's random stream
            actor = Actor(team, self.parts, config, {**self.scalars, "epsilon": 0.0})  # it no longer explores
        load_actor(actor, self.weights, self.team)
        return actor.to(device).requires_grad_(False).eval()


def saved_parts(checkpoint: Checkpoint, config: Config, trust_code: bool, **given: type | str | None) -> ActorParts:
    """A class that the checkpoint names is imported only if it is `given` again, or with `trust_code`."""

    def find(setting: str) -> Any:
        named = given.get(setting)
        return find_plugin(setting, named or getattr(config, setting), trust_code or named is not None)

    return ActorParts(find("model"), find("encoder"), find("algo").head if checkpoint.algo_has_head else ActionHead)


def read_actor(path: str, host: Config, parts: ActorParts, trust_code: bool) -> TrainedActor:
    """Another run's actor, which keeps the radio settings that it was trained on. `parts` are the `host` run's."""
    checkpoint = find_checkpoint(path)
    config = Config(**checkpoint.settings)
    known = {"model": parts.method, "encoder": parts.encoder}
    shared = {name: kind for name, kind in known.items() if getattr(host, name) == getattr(config, name)}
    parts = saved_parts(checkpoint, config, trust_code, **shared)
    is_scaled = any(sums.ndim > 1 for sums in checkpoint.wrapper_statistics)  # a reward's have no shape
    return TrainedActor(config, checkpoint.team, checkpoint.weights, parts, checkpoint.scalars, is_scaled)
