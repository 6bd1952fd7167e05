"""Self-play against earlier selves (as in Bansal et al., 2018), which keeps a side from forgetting how to beat them."""

import logging
from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.networks.actor import Actor
from hetnet.networks.transfer import ACTOR
from hetnet.rollouts.opponents.players import ActorPlayer
from hetnet.settings.config import Config
from hetnet.settings.schedules import Clock, scalars_at
from hetnet.storage.saved_actors import TrainedActor
from hetnet_envs.team import Team

EARLIER_SHARE = 0.5  # of the episodes have an earlier self on one side; in the rest, every side learns


class EarlierSelf(NamedTuple):
    side: str
    mark: int  # the stretch of the run at whose start it was taken


class OpponentPool:
    """Each worker has its own."""

    def __init__(self, team: Team, sides: list[str], config: Config, device: torch.device) -> None:
        self.team, self.sides, self.config, self.device = team, sides, config, device
        self.weights: dict[int, dict[str, Tensor]] = {}
        self._drawn: int | None = None

    def renew(self, actor: Actor, playing: Collection[EarlierSelf]) -> None:
        """Before each rollout. The next self is drawn once all but the last have left, so that few are run at once."""
        self._actor, size = actor, self.config.pool_size
        mark = min(int(actor.scalars.number("progress") * size), size - 1)
        if mark and not self.weights:
            logging.getLogger("hetnet").warning("warning: a new worker has no earlier selves, and starts a new pool")
        if mark not in self.weights:
            self.weights[mark] = {name: it.to("cpu", copy=True) for name, it in actor.state_dict(prefix=ACTOR).items()}
        if all(earlier.mark == self._drawn for earlier in playing):
            self._drawn = sorted(self.weights)[int(torch.randint(len(self.weights), ()))]

    def draw(self) -> EarlierSelf | None:
        """For an episode that begins."""
        if self._drawn is None or torch.rand(()) >= EARLIER_SHARE:
            return None
        return EarlierSelf(self.sides[int(torch.randint(len(self.sides), ()))], self._drawn)

    def player(self, earlier: EarlierSelf) -> ActorPlayer:
        actor, clock = self._actor, Clock(0, earlier.mark / self.config.pool_size)
        scalars = actor.scalars.numbers | scalars_at(self.config, clock, {})  # as scheduled then
        trained = TrainedActor(self.config, actor.team, self.weights[earlier.mark], actor.parts, scalars)
        return ActorPlayer(self.team, self._side(earlier.side), trained, self.device)

    def _side(self, name: str) -> Team:
        side = self.team.only(self.team.sides[name])
        return side.one_class_each() if self.config.own_weights else side

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "steps_apart": self.config.total_steps / self.config.pool_size}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A run that is extended keeps fewer of them, so that the pool still spans it evenly."""
        scale = state["steps_apart"] / (self.config.total_steps / self.config.pool_size)
        self.weights = {int(mark * scale): weights for mark, weights in sorted(state["weights"].items(), reverse=True)}
        self._drawn = None
