"""Which packets arrive, and when. It knows nothing of their contents, so what it decides is replayed as it stands."""

from typing import NamedTuple

import torch
from torch import Tensor

from hetnet.policies.channel.links import Links
from hetnet.settings.groups import ChannelSettings


class RadioState(NamedTuple):
    """Each is `[envs, receivers, senders, ...]`, and starts as zeros."""

    excess_loss: Tensor | None  # the next packet's chance of loss, less the overall rate
    # [..., age - 1]: for the packet of each earlier step, its delay plus 1; or 0 if it will never be read.
    in_flight: Tensor | None


class Radio:
    def __init__(self, settings: ChannelSettings, rounds: int) -> None:
        self.drop, self.burst = settings.comm_drop, settings.comm_burst
        (self.least_delay, self.most_delay), self.max_age = settings.delays, settings.max_age
        self.rounds = rounds

    def initial_state(self, zeros: Tensor) -> RadioState:
        """From `[envs, receivers, senders]` zeros."""
        return RadioState(
            zeros if self.burst else None, zeros.new_zeros(*zeros.shape, self.max_age) if self.max_age else None
        )

    def step(self, state: RadioState, links: Links, new_life: Tensor) -> tuple[Tensor, RadioState]:
        """`Links.arrivals` for one step, and the next state. `links` and `new_life` have a time axis of 1."""
        (_, envs, agents), (excess_loss, in_flight) = new_life.shape, state
        arrivals = []
        for _ in range(1 if self.max_age else self.rounds):
            lost, excess_loss = self._lose(torch.rand(envs, agents, agents, device=new_life.device), excess_loss)
            arrivals.append(links.open[0] & ~lost)
        if in_flight is None:
            return torch.stack(arrivals, -1)[None], RadioState(excess_loss, None)
        [carried] = arrivals
        delay = torch.randint_like(in_flight[..., 0], self.least_delay, self.most_delay + 1)
        same_lives = links.possible[0] & ~(new_life[0, :, :, None] | new_life[0, :, None])
        by_age = torch.cat([((delay + 1) * carried)[..., None], in_flight * same_lives[..., None]], -1)
        ages = torch.arange(self.max_age + 1, device=by_age.device)
        return ((by_age > 0) & (by_age <= ages + 1))[None], RadioState(excess_loss, by_age[..., :-1])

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
