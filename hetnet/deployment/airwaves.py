"""Carrying packets between agents in one process, as a simulated radio has decided."""

from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hetnet.deployment.onboard.agent import BaseAgent


class Airwaves:
    """The packets in flight during one episode."""

    def __init__(self, agents: Sequence[BaseAgent], max_age: int) -> None:
        self.agents, self.max_age = agents, max_age
        self.sent: deque[list[list[bytes]]] = deque(maxlen=max_age + 1)  # by age, round and sender

    def trade(self, arrivals: NDArray[np.bool_]) -> None:
        """Sends one step's packets. `arrivals` is `[receivers, senders, rounds]`, or `[..., ages]` with a delay."""
        for age, by_round in enumerate(list(self.sent)[: self.max_age], 1):
            for packets in by_round:
                self._deliver(packets, arrivals[..., age])
        self.sent.appendleft([])
        for round in range(self.agents[0].rounds):
            self.sent[0].append([agent.send() for agent in self.agents])
            self._deliver(self.sent[0][round], arrivals[..., 0 if self.max_age else round])

    def _deliver(self, packets: list[bytes], links: NDArray[np.bool_]) -> None:
        for agent, heard in zip(self.agents, links, strict=True):
            agent.receive([packets[sender] for sender in np.flatnonzero(heard)])
