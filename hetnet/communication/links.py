"""Who can reach whom, and how often a link fails.

Link tensors are `[time, envs, receivers, places]`. On the dense transport there is a place for each sender. On the
sparse one there are a few, and `senders` says who is in them.
"""

import math
from functools import partial
from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from hetnet.communication.neighbors import filled, nearest_senders, offsets_to
from hetnet.compiler import on_host
from hetnet.settings.groups import ActorSettings
from hetnet.system.errors import BadInputError
from hetnet.system.resources import usable_memory
from hetnet_envs.interface import COORDINATES, Observation
from hetnet_envs.team import Team

PAIR_BYTES = 100  # about what a step of acting takes for each place in an inbox
_NO_POSITIONS = '{} needs each agent\'s infos[agent]["position"] (up to 3 numbers), which {} does not give'


class Links(NamedTuple):
    # bool: two agents are present, and the sides, the sender's range and the environment allow the link
    open: Tensor  # time and envs are 1 where nothing varies
    loss: Tensor | None  # the chance that a bit flips or a real message is lost
    # [..., round] bool: that round's packet has arrived. If messages can be late, [..., age]: that step's packet has.
    arrivals: Tensor | None = None
    senders: Tensor | None = None  # on the sparse transport, as in `Observation.neighbors`
    # On the sparse transport with delays: the senders whose packets are read. `loss` and `arrivals` are in this order.
    held: Tensor | None = None
    positions: Tensor | None = None  # [time, envs, agents, COORDINATES], with `--comm_offsets`


def loss_chance(distance: Tensor, reach: Tensor, least: float, at_range: float) -> Tensor:
    """erfc(erfinv(1 - 2p) r / d) / 2, which is p at the range r; never below `least`."""
    margin = -NormalDist().inv_cdf(at_range) / math.sqrt(2)  # erfinv(1 - 2p)
    return (torch.erfc(margin * (reach / distance).nan_to_num(nan=math.inf)) / 2).clamp(min=least)


class LinkRules(nn.Module):
    """Turns an observation into `Links`, by range, side and presence. There is a subclass for each transport."""

    reach: Tensor
    sides: Tensor
    checks_positions = True  # an adapter marks a missing one with NaN; a built-in task has none missing

    def __init__(self, team: Team, settings: ActorSettings) -> None:
        super().__init__()
        self.team, self.settings = team, settings
        names, given = list(dict.fromkeys(kind.origin for kind in team.classes)), settings.comm_range
        ranges = given if isinstance(given, dict) else dict.fromkeys(names, given)
        for name in ranges:
            if name not in names and ranges[name] != -1:
                raise BadInputError(f"comm_range names the class {name!r}, but the classes are {', '.join(names)}")
        reach = [ranges.get(kind.origin, -1) for kind in team.classes for _ in kind.agents]
        if settings.lossy_comm and -1 in reach:
            raise BadInputError(f"lossy_comm needs a finite comm_range for every class: {', '.join(names)}")
        self.limited = any(distance != -1 for distance in reach)
        distances = [math.inf if distance == -1 else float(distance) for distance in reach]
        self.register_buffer("reach", torch.tensor(distances), persistent=False)
        self.register_buffer("sides", torch.tensor(team.side_numbers), persistent=False)

    def complete(self, observation: Observation) -> bool:
        """Whether everyone is sure to hear everyone else, so that no mask is needed."""
        return False

    def expects_everyone(self, may_keep_silent: bool) -> bool:
        """Whether a teammate that is not heard still counts as in range. A real robot cannot tell, so it must assume.

        It counts where packets can be lost, late or withheld, unless a range makes silence the usual case.
        """
        settings = self.settings
        may_go_unheard = may_keep_silent or settings.comm_drop or settings.max_age
        return bool(may_go_unheard) and not (self.limited or settings.comm_mask_zero)

    def with_neighbors(self, observation: Observation) -> Observation:
        """One step's observation, `[envs, ...]`, with `neighbors` filled in if the transport needs them."""
        return observation

    def _loss(self, distance: Tensor, reach: Tensor) -> Tensor:
        return loss_chance(distance, reach, self.settings.min_comm_loss, self.settings.max_comm_loss)

    def _positions(self, observation: Observation, needed_by: str) -> Tensor:
        if observation.positions is None:
            raise BadInputError(_NO_POSITIONS.format(needed_by, "this environment"))
        if observation.active is not None and self.checks_positions:
            on_host(partial(self._require_positions, needed_by), observation.positions, observation.active)
        return observation.positions

    def _require_positions(self, needed_by: str, positions: Tensor, active: Tensor) -> None:
        missing = ~positions.isfinite() if self.settings.sparse else positions.isnan()
        if (unplaced := missing.any(-1) & active).any():
            raise BadInputError(_NO_POSITIONS.format(needed_by, self.team.agents[int(unplaced.nonzero()[0, -1])]))


class DenseRules(LinkRules):
    others: Tensor

    def __init__(self, team: Team, settings: ActorSettings) -> None:
        super().__init__(team, settings)
        if PAIR_BYTES * len(self.sides) ** 2 > usable_memory():
            raise BadInputError(
                f"{len(self.sides):,} agents that all hear each other do not fit in memory; set --comm_neighbors"
            )
        others = ~torch.eye(len(self.sides), dtype=torch.bool) & (self.sides[:, None] == self.sides)
        self.register_buffer("others", others[None, None], persistent=False)

    def complete(self, observation: Observation) -> bool:
        unmasked = observation.active is None and observation.hears is None
        return unmasked and not (self.limited or len(self.team.sides) > 1 or self.settings.comm_mask_zero)

    def forward(self, observation: Observation, held: None = None) -> Links:
        allowed, active = self.others, observation.active
        if active is not None:
            allowed = allowed & active[..., :, None] & active[..., None, :]
        if self.settings.comm_mask_zero:
            return Links(torch.zeros_like(allowed), None)
        allowed = allowed if observation.hears is None else allowed & observation.hears
        if not self.limited:
            return Links(allowed, None)
        positions = self._positions(observation, "comm_range")
        distance = (positions[..., :, None, :] - positions[..., None, :, :]).norm(dim=-1)
        loss = self._loss(distance, self.reach) if self.settings.lossy_comm else None
        return Links(allowed & (distance <= self.reach), loss)


class SparseRules(LinkRules):
    """Each receiver hears its `places` nearest senders."""

    def __init__(self, team: Team, settings: ActorSettings) -> None:
        super().__init__(team, settings)
        self.places = max(1, min(settings.comm_neighbors or len(team.agents), len(team.agents) - 1))
        # For each agent, the places that its teammates would fill.
        teammates = torch.tensor([team.side_numbers.count(side) - 1 for side in range(max(team.side_numbers) + 1)])
        self.register_buffer("full", torch.arange(self.places) < teammates[self.sides, None], persistent=False)

    def with_neighbors(self, observation: Observation) -> Observation:
        positions = self._positions(observation, "comm_neighbors" if self.settings.comm_neighbors else "comm_offsets")
        present = observation.present()
        asked = positions, present, self.sides, self.reach, self.places, observation.hears
        return observation._replace(neighbors=on_host(nearest_senders, *asked))

    def forward(self, observation: Observation, held: Tensor | None = None) -> Links:
        senders, positions, loss = observation.neighbors, placed(observation), None
        assert senders is not None
        if self.settings.lossy_comm:
            read = senders if held is None else held
            distance = offsets_to(positions.flatten(0, 1), read.flatten(0, 1)).norm(dim=-1).view(read.shape)
            loss = self._loss(distance, self.reach[read])
        is_open = torch.zeros_like(senders, dtype=torch.bool) if self.settings.comm_mask_zero else filled(senders)
        return Links(is_open, loss, None, senders, held, positions if self.settings.comm_offsets else None)


class NoLinks(LinkRules):
    """For a method that sends nothing: one empty place each."""

    def forward(self, observation: Observation, held: None = None) -> Links:
        senders = torch.arange(len(self.sides), device=self.sides.device).view(1, 1, -1, 1)
        return Links(senders < 0, None, senders=senders)


def placed(observation: Observation) -> Tensor:
    """The positions, with all `COORDINATES`, and 0 for an absent agent's."""
    assert observation.positions is not None
    return pad(observation.positions.float().nan_to_num(0, 0, 0), (0, COORDINATES - observation.positions.shape[-1]))
