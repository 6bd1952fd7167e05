"""Which of the packets that an agent holds are read, if it hears only its nearest senders."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from hetnet.deployment.onboard.packets import POSITION, Packet


class Nearest:
    """A sender keeps its place through the rounds of a step."""

    def __init__(self, places: int, max_age: int) -> None:
        self.places, self.position = places, b""
        self.senders: dict[int, int] = {}  # each one's place
        self._trail = deque[tuple[float, ...]](maxlen=max_age + 1)  # the agent's own positions, by age

    def begin_step(self, position: Any) -> bool:
        """Returns whether the position is finite. If it is not, the last one stands for it."""
        numbers = np.asarray(position, float).ravel().tolist()
        if position is None or not 0 < len(numbers) <= 3:
            raise ValueError(f"it is {position!r}, but must be up to 3 numbers")
        if not (is_finite := all(abs(number) < 1e38 for number in numbers)):
            numbers = list(self._trail[0]) if self._trail else [0.0]
        self.position, self.senders = POSITION.pack(*[*numbers, 0, 0][:3]), {}
        self._trail.appendleft(POSITION.unpack(self.position))
        return is_finite

    def choose(self, held: Iterable[tuple[int, Packet]]) -> list[tuple[int, int, Packet]]:
        """Each chosen packet's place and age. The newest come first, then the nearest, then the lowest slot."""

        def rank(entry: tuple[int, Packet]) -> tuple[int, float, int]:
            age, packet = entry
            then = self._trail[min(age, len(self._trail) - 1)]
            offsets = (own - theirs for own, theirs in zip(then, POSITION.unpack(packet.position), strict=True))
            return age, math.fsum(offset**2 for offset in offsets), packet.sender

        ranked = sorted(held, key=rank)
        for _, packet in ranked:
            if len(self.senders) < self.places:
                self.senders.setdefault(packet.sender, len(self.senders))
        return [(self.senders[packet.sender], age, packet) for age, packet in ranked if packet.sender in self.senders]

    def offset(self, packet: Packet) -> Any:
        return np.subtract(POSITION.unpack(packet.position), self._trail[0])
