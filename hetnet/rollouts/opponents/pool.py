"""Self-play against earlier selves (as in Bansal et al., 2018), which keeps a side from forgetting how to beat them."""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.networks.actor import Actor
from hetnet.networks.transfer import ACTOR
from hetnet.rollouts.lineup import Lineup
from hetnet.rollouts.opponents.players import ActorPlayer
from hetnet.settings.config import Config
from hetnet.settings.schedules import Clock, scalars_at
from hetnet.storage.saved_actors import TrainedActor
from hetnet.system.errors import warn
from hetnet_envs.team import Team

EARLIER_SHARE = 0.5  # the share of episodes with an earlier self on one side; in the rest, every side learns


class EarlierSelf(NamedTuple):
    side: str
    mark: int  # the run has `pool_size` equal parts, and the weights were saved at the start of this one


class OpponentPool:
    """Earlier weights of the policy, to play against. Each worker has its own pool."""

    def __init__(self, team: Team, sides: list[str], config: Config, device: torch.device, lineup: Lineup) -> None:
        self.team, self.sides, self.config, self.device, self.lineup = team, sides, config, device, lineup
        self.weights: dict[int, dict[str, Tensor]] = {}
        self._drawn: int | None = None

    def renew(self, actor: Actor, playing: Collection[EarlierSelf]) -> None:
        """Call before each rollout. A new opponent is drawn only when older ones have left, so that few run at once."""
        self._actor, size = actor, self.config.pool_size
        mark = min(int(actor.scalars.number("progress") * size), size - 1)
        if mark and not self.weights:
            warn("a new worker has no earlier selves, and starts a new pool")
        if mark not in self.weights:
            weights = actor.state_dict(prefix=ACTOR)
            self.weights[mark] = {name: weight.to("cpu", copy=True) for name, weight in weights.items()}
        if all(earlier.mark == self._drawn for earlier in playing):
            self._drawn = sorted(self.weights)[int(torch.randint(len(self.weights), ()))]

    def draw(self) -> EarlierSelf | None:
        """The opponent for a new episode, or None if every side is to learn in it."""
        if self._drawn is None or torch.rand(()) >= EARLIER_SHARE:
            return None
        return EarlierSelf(self.sides[int(torch.randint(len(self.sides), ()))], self._drawn)

    def on_offer(self) -> list[EarlierSelf]:
        """The opponents that can be drawn until the next `renew`."""
        return [] if self._drawn is None else [EarlierSelf(side, self._drawn) for side in self.sides]

    def draw_for_all(self, num_envs: int) -> dict[EarlierSelf, Tensor]:
        """`draw` for every environment at once, on the device: `[envs]` flags for each opponent on offer."""
        has_opponent = torch.rand(num_envs, device=self.device) < EARLIER_SHARE
        side = torch.randint(len(self.sides), (num_envs,), device=self.device)
        return {earlier: has_opponent & (side == index) for index, earlier in enumerate(self.on_offer())}

    def trained(self, mark: int) -> TrainedActor:
        actor, clock = self._actor, Clock(0, mark / self.config.pool_size)
        scalars = actor.scalars.numbers | scalars_at(self.config, actor.team, clock)  # as scheduled then
        return TrainedActor(self.config, actor.team, self.weights[mark], actor.parts, scalars)

    def player(self, earlier: EarlierSelf) -> ActorPlayer:
        side = self.team.only(self.team.sides[earlier.side])
        side = side.one_class_each() if self.config.own_weights else side
        action_filter = self.lineup.action_filter(self.config.action_filter, side)
        return ActorPlayer(self.team, side, self.trained(earlier.mark), self.device, action_filter)

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "steps_apart": self.config.total_steps / self.config.pool_size}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A run that is extended keeps fewer of them, so that the pool still spans it evenly."""
        scale = state["steps_apart"] / (self.config.total_steps / self.config.pool_size)
        self.weights = {int(mark * scale): weights for mark, weights in sorted(state["weights"].items(), reverse=True)}
        self._drawn = None
