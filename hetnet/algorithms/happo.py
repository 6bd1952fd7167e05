"""HAPPO (Kuba et al., 2022): the classes learn one after another, in a random order, each by PPO's clipped loss on M.

M starts as the advantage. After a class's turn, with the probabilities of all its agents:

    M <- M pi_new(a) / pi_old(a)
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hetnet.algorithms.actor_critic import Batch
from hetnet.algorithms.ppo import PPO
from hetnet.algorithms.targets import frozen
from hetnet.algorithms.updates import Update, minibatches, sitting_out
from hetnet.layers.by_class import ByClass, by_agent
from hetnet.networks.critics.team_view import side_members, side_sums
from hetnet.settings.config import Config
from hetnet.settings.defaults import BY_ALGORITHM
from hetnet.system.errors import BadInputError
from hetnet_envs.team import Team


class HAPPO(PPO):
    defaults = BY_ALGORITHM["happo"]
    recordable = False  # its order changes with every batch
    members: Tensor

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        if self.actor.communicates:
            raise BadInputError(
                f"algo {self.settings.algo} changes one class at a time, but the messages of {self.settings.model} let "
                "one class's weights change what the others do; use --model independent, or --algo ppo"
            )
        self.updates_per_batch *= len(self.actor.team.classes)
        self.register_buffer("members", side_members(self.actor.team), persistent=False)

    @classmethod
    def refusal(cls, team: Team, settings: Config) -> str | None:
        if settings.strategy != "sync":
            return (
                f"needs each class to wait for the one before it, but under {settings.strategy} workers learn at their "
                "own pace; use --strategy sync, or --algo mappo"
            )
        return super().refusal(team, settings)

    def order(self) -> list[int]:
        """The order in which the classes learn from this batch. Every worker draws the same."""
        steps = round(self.scalars.number("progress") * self.settings.total_steps)
        generator = np.random.default_rng([self.settings.seed, steps])
        return [int(index) for index in generator.permutation(len(self.actor.team.classes))]

    def updates(self, batch: Batch) -> Iterator[Update]:
        team, finished = self.actor.team, None
        for index in self.order():
            if finished is not None:
                batch = batch._replace(advantage=batch.advantage * self._ratio(batch, finished))
            has_turn = torch.arange(len(team.classes), device=batch.active.device) == index
            finished = batch.active * by_agent(has_turn, team)
            for minibatch in minibatches(batch._replace(active=finished), self.settings):
                # With a gradient of zeros in place of none, momentum would go on moving the other classes.
                with frozen(self._weights_of_others(index)):
                    update = self.update(minibatch) if minibatch else sitting_out(batch.active)
                yield update

    @torch.no_grad()
    def _ratio(self, batch: Batch, acted: Tensor) -> Tensor:
        """For each agent, the product of pi_new / pi_old over the agents on its side that `acted`."""
        log_ratio = (self.score(batch).log_prob - batch.scores.log_prob) * acted
        return side_sums(log_ratio, self.members).exp()

    def _weights_of_others(self, index: int) -> Iterator[nn.Parameter]:
        for module in self.actor.modules():
            if isinstance(module, ByClass):
                others = [part for other, part in enumerate(module) if other != index]
                yield from nn.ModuleList(others).parameters()
