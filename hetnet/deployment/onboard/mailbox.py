"""The packets that an agent holds, and the team's clock, by which it tells their age."""

from collections.abc import Iterable
from typing import NamedTuple

from hetnet.deployment.onboard.packets import EPISODES, STEPS, BadPacket, Packet


def _lead(theirs: int, mine: int, wrap: int) -> int:
    return (theirs - mine + wrap // 2) % wrap - wrap // 2


class Held(NamedTuple):
    sent_at: int  # in the receiver's own count of its steps, which never jumps
    packet: Packet


class Mailbox:
    """No clock is shared. An agent that finds a teammate a whole step ahead takes on its episode and step."""

    def __init__(self, least_delay: int, max_age: int) -> None:
        self.least_delay, self.max_age = least_delay, max_age
        self.episode, self.step = 0, -1
        self._now = self._born = 0
        self._held: dict[tuple[int, ...], Held] = {}

    def begin_episode(self) -> None:
        if self.step >= 0:
            self.episode, self.step, self._held = self.episode + 1, -1, {}

    def begin_step(self, new_life: bool) -> None:
        self.step, self._now = self.step + 1, self._now + 1
        if new_life:
            self._born = self._now
        self._held = {key: held for key, held in self._held.items() if self._is_live(held.sent_at)}

    def put(self, packet: Packet, rounds_behind: int) -> None:
        """The agent is done with `rounds_behind` of this step's rounds, so their next packets are no step ahead."""
        episodes_ahead, first_round = _lead(packet.episode, self.episode, EPISODES), min(packet.bodies)
        if episodes_ahead < 0:
            raise BadPacket("stale")
        their_present = packet.step - (first_round < rounds_behind)
        if episodes_ahead or _lead(their_present, self.step, STEPS) > 0:
            self.episode, self.step = packet.episode, their_present
        sent_at = self._now + _lead(packet.step, self.step, STEPS)
        if not self._is_live(sent_at):
            raise BadPacket("stale")
        if (key := (packet.sender, packet.episode, packet.step, first_round)) in self._held:
            raise BadPacket("repeated")
        self._held[key] = Held(sent_at, packet)

    def read(self, round: int) -> Iterable[tuple[int, Packet]]:
        """Each sender's newest packet with this round, and its age. One that came early waits its turn."""
        newest: dict[int, tuple[int, Packet]] = {}
        for sent_at, packet in self._held.values():
            age, known = self._now - sent_at, newest.get(packet.sender)
            if round in packet.bodies and age >= self.least_delay and (known is None or age <= known[0]):
                newest[packet.sender] = age, packet
        return newest.values()

    def forget(self, sender: int) -> None:
        self._held = {key: held for key, held in self._held.items() if held.packet.sender != sender}

    def _is_live(self, sent_at: int) -> bool:
        return sent_at >= max(self._born, self._now - self.max_age)
