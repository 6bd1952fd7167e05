"""Which packets arrive, and when. This never depends on their contents, so recomputing a step can reuse it."""

from typing import NamedTuple

import torch
from torch import Tensor

from hetnet.communication.links import Links
from hetnet.communication.neighbors import of_senders
from hetnet.settings.groups import ActorSettings


class RadioState(NamedTuple):
    """Each is `[envs, receivers, places, ...]`, and starts as zeros."""

    excess_loss: Tensor | None  # the next packet's chance of loss, less the overall rate
    # [..., age - 1]: for the packet of each earlier step, its delay plus 1; or 0 if it will never be read.
    in_flight: Tensor | None
    senders: Tensor | None = None  # [..., age - 1]: on the sparse transport, who was in each place


class Radio:
    def __init__(self, settings: ActorSettings, rounds: int) -> None:
        self.drop, self.burst = settings.comm_drop, settings.comm_burst
        (self.least_delay, self.most_delay), self.max_age = settings.delays, settings.max_age
        self.rounds, self.drops_dead_senders = rounds, settings.oracle_links

    def initial_state(self, zeros: Tensor) -> RadioState:
        """The state before any packet, from `[envs, receivers, places]` zeros."""
        return RadioState(
            zeros if self.burst else None, zeros.new_zeros(*zeros.shape, self.max_age) if self.max_age else None
        )

    def step(self, state: RadioState, links: Links, goes_on: Tensor) -> tuple[Links, RadioState]:
        """Fill in one step's `links.arrivals`. `goes_on` is `[envs, agents]`: present, and not in a new episode."""
        is_open = links.open[0].expand(len(goes_on), -1, -1)
        carried, excess_loss = self._transmit(is_open, state.excess_loss)
        if state.in_flight is None:
            return links._replace(arrivals=carried[None]), RadioState(excess_loss, None)
        # A receiver cannot know that a sender has died, so its packets still arrive.
        same_episode = goes_on[:, :, None] & goes_on[:, None] if self.drops_dead_senders else goes_on[:, :, None]
        arrived, in_flight = self._delay(carried, state.in_flight * same_episode[..., None])
        return links._replace(arrivals=arrived[None]), RadioState(excess_loss, in_flight)

    def _transmit(self, is_open: Tensor, excess_loss: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """`[..., packets]`: which of this step's packets are not lost."""
        carried = []
        for _ in range(1 if self.max_age else self.rounds):
            lost, excess_loss = self._lose(torch.rand(is_open.shape, device=is_open.device), excess_loss)
            carried.append(is_open & ~lost)
        return torch.stack(carried, -1), excess_loss

    def _delay(self, carried: Tensor, in_flight: Tensor) -> tuple[Tensor, Tensor]:
        """Returns whether the packet of each age has arrived, `[..., age]`, and the next step's `in_flight`."""
        delay = torch.randint_like(in_flight[..., 0], self.least_delay, self.most_delay + 1)
        by_age = torch.cat([(delay[..., None] + 1) * carried, in_flight], -1)
        ages = torch.arange(self.max_age + 1, device=by_age.device)
        return (by_age > 0) & (by_age <= ages + 1), by_age[..., :-1]

    def _lose(self, uniform: Tensor, excess_loss: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Gilbert's model (1960). For the rate p and runs of mean length N:

        P(lost | the last was lost) = 1 - 1 / N
        P(lost | the last arrived) = p / (N (1 - p))
        """
        p, length = self.drop, self.burst
        if excess_loss is None or length is None or p in (0, 1):
            return uniform < p, excess_loss
        lost = uniform < p + excess_loss
        return lost, torch.where(lost, 1 - 1 / length - p, p / (length * (1 - p)) - p)


class SparseRadio(Radio):
    """A link's state follows its sender from place to place. One that enters a list starts at the overall rate."""

    def initial_state(self, zeros: Tensor) -> RadioState:
        senders = zeros.new_zeros(*zeros.shape, max(1, self.max_age), dtype=torch.long)
        return super().initial_state(zeros)._replace(senders=senders)

    def step(self, state: RadioState, links: Links, goes_on: Tensor) -> tuple[Links, RadioState]:
        assert links.senders is not None and state.senders is not None
        now, is_open, excess_loss = links.senders[0], links.open[0], state.excess_loss
        if excess_loss is not None:
            excess_loss = ((now[..., None] == state.senders[..., None, :, 0]) * excess_loss[..., None, :]).sum(-1)
        carried, excess_loss = self._transmit(is_open, excess_loss)
        excess_loss = None if excess_loss is None else excess_loss * is_open
        senders = torch.cat([now[..., None], state.senders], -1)
        if state.in_flight is None:
            return links._replace(arrivals=carried[None]), RadioState(excess_loss, None, senders[..., :-1])
        same_episode = goes_on[:, :, None, None]
        if self.drops_dead_senders:
            same_episode = same_episode & of_senders(goes_on, state.senders)
        arrived, in_flight = self._delay(carried, state.in_flight * same_episode)
        # Those with the newest packets come first, then the nearest of them; then whoever is in range but unheard.
        candidates = torch.cat([senders.mT.flatten(-2), now], -1)
        wanted = torch.cat([arrived.mT.flatten(-2), is_open], -1)
        held = _first_distinct(candidates, wanted, now.shape[-1])
        arrivals = ((held[..., None, None] == senders[:, :, None]) & arrived[:, :, None]).any(-2)
        links = links._replace(arrivals=arrivals[None], held=held[None])
        return links, RadioState(excess_loss, in_flight, senders[..., :-1])


def _first_distinct(candidates: Tensor, wanted: Tensor, places: int) -> Tensor:
    """Lists of the first `wanted` candidates, with no sender twice."""
    order, receivers = (torch.arange(candidates.shape[axis], device=candidates.device) for axis in (-1, -2))
    repeats = (candidates[..., None] == candidates[..., None, :]) & wanted[..., None, :] & (order < order[:, None])
    first = wanted & ~repeats.any(-1)
    place = torch.where(first, first.cumsum(-1) - 1, places).clamp(max=places)  # one more place takes the rest
    empty = receivers[:, None].expand(len(candidates), -1, places + 1)
    return empty.scatter(-1, place, candidates)[..., :places]
