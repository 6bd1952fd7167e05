"""Who can reach whom, and how often a link fails. Link tensors are `[time, envs, receivers, senders]`."""

import math
from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hetnet.native import on_host
from hetnet.settings.groups import ChannelSettings
from hetnet.system.errors import BadInputError
from hetnet_envs.interface import Observation
from hetnet_envs.support.records import map_tensors
from hetnet_envs.team import Team

_NO_POSITIONS = 'comm_range needs each agent\'s infos[agent]["position"] (up to 3 numbers), which {} does not give'


class Links(NamedTuple):
    possible: Tensor  # bool: two different agents, both present. Time and envs are 1 where nothing varies
    open: Tensor  # bool: of those, the ones that the sides, the sender's range and the environment allow
    loss: Tensor | None  # the chance that a bit flips or a real message is lost
    # [..., round] bool: that round's packet has arrived. If messages can be late, [..., age]: that step's packet has.
    arrivals: Tensor | None = None

    def at(self, time: int) -> "Links":
        """Those of one step, with a time axis of 1."""
        return map_tensors(lambda links: links[time : time + 1] if len(links) > 1 else links, self)


def loss_chance(distance: Tensor, reach: Tensor, least: float, at_range: float) -> Tensor:
    """erfc(erfinv(1 - 2p) r / d) / 2, which is p at the range r; never below `least`."""
    margin = -NormalDist().inv_cdf(at_range) / math.sqrt(2)  # erfinv(1 - 2p)
    return (torch.erfc(margin * (reach / distance).nan_to_num(nan=math.inf)) / 2).clamp(min=least)


class LinkRules(nn.Module):
    others: Tensor
    reach: Tensor
    allies: Tensor
    checks_positions = True  # an adapter marks a missing one with NaN; a built-in task has none missing

    def __init__(self, team: Team, settings: ChannelSettings) -> None:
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
        self.register_buffer(
            "reach", torch.tensor([math.inf if r == -1 else float(r) for r in reach]), persistent=False
        )
        self.register_buffer("others", ~torch.eye(len(reach), dtype=torch.bool)[None, None], persistent=False)
        self.divided, sides = len(team.sides) > 1, torch.tensor(team.side_numbers)
        self.register_buffer("allies", sides[:, None] == sides, persistent=False)

    def complete(self, observation: Observation) -> bool:
        """Whether everyone is sure to hear everyone else, so that no mask is needed."""
        unmasked = observation.active is None and observation.hears is None
        return unmasked and not (self.limited or self.divided or self.settings.comm_mask_zero)

    def forward(self, observation: Observation) -> Links:
        possible, active = self.others, observation.active
        if active is not None:
            possible = possible & active[..., :, None] & active[..., None, :]
        if self.settings.comm_mask_zero:
            return Links(possible, torch.zeros_like(possible), None)
        allowed = possible if observation.hears is None else possible & observation.hears
        allowed = allowed & self.allies if self.divided else allowed
        if not self.limited:
            return Links(possible, allowed, None)
        positions = observation.positions
        if positions is None:
            raise BadInputError(_NO_POSITIONS.format("this environment"))
        if active is not None and self.checks_positions:
            on_host(self._require_positions, positions, active)
        distance = (positions[..., :, None, :] - positions[..., None, :, :]).norm(dim=-1)
        loss = None
        if self.settings.lossy_comm:
            loss = loss_chance(distance, self.reach, self.settings.min_comm_loss, self.settings.max_comm_loss)
        return Links(possible, allowed & (distance <= self.reach), loss)

    def _require_positions(self, positions: Tensor, active: Tensor) -> None:
        if (unplaced := positions.isnan().any(-1) & active).any():
            raise BadInputError(_NO_POSITIONS.format(self.team.agents[int(unplaced.nonzero()[0, -1])]))
