"""The packets that an agent holds, and the team's clock, by which it tells their age."""

from collections.abc import Iterable
from typing import NamedTuple

from hetnet.deployment.onboard.packets import EPISODES, STEPS, BadPacket, Packet


def _lead(theirs: int, mine: int, wrap: int) -> int:
    """How far their counter is ahead, where both wrap around."""
    return (theirs - mine + wrap // 2) % wrap - wrap // 2


class Held(NamedTuple):
    sent_at: int  # in the receiver's own count of its steps, which never jumps
    packet: Packet


class Behind(NamedTuple):
    """The latest packet of a sender whose counters lag, as they do after a restart."""

    counters: tuple[int, int]  # its episode and step
    came_at: int
    is_running: bool  # they have been seen to advance, so these are not late duplicates of old packets


class Mailbox:
    """No clock is shared. An agent that finds a teammate a whole step ahead takes on its episode and step.

    One that has restarted and hears nobody cannot, so its packets are dated by when they arrive.
    """

    def __init__(self, least_delay: int, max_age: int) -> None:
        self.least_delay, self.max_age = least_delay, max_age
        self.episode, self.step = 0, -1
        self._now = self._began = 0
        self._held: dict[tuple[int, ...], Held] = {}
        self._newest: dict[int, tuple[int, int]] = {}  # each sender's counters, when they last agreed with ours
        self._behind: dict[int, Behind] = {}

    def begin_episode(self) -> None:
        if self.step >= 0:
            self.episode, self.step, self._held = self.episode + 1, -1, {}

    def begin_step(self, starts_episode: bool) -> None:
        self.step, self._now = self.step + 1, self._now + 1
        if starts_episode:
            self._began = self._now
        self._held = {key: held for key, held in self._held.items() if self._is_readable(held.sent_at)}

    def put(self, packet: Packet, rounds_behind: int, has_read: bool) -> None:
        """Keeps a packet, or raises BadPacket.

        The agent has finished `rounds_behind` rounds of this step, so a packet of the next step for one of those does
        not mean that its clock lags. If it `has_read` this step's packets, this one is read a step later.
        """
        episodes_ahead, first_round = _lead(packet.episode, self.episode, EPISODES), min(packet.bodies)
        their_present = packet.step - (first_round < rounds_behind)
        if episodes_ahead > 0 or (episodes_ahead == 0 and _lead(their_present, self.step, STEPS) > 0):
            self.episode, self.step = packet.episode, their_present
        sent_at = self._now + _lead(packet.step, self.step, STEPS)
        if episodes_ahead >= 0 and sent_at >= self._now - self.max_age + has_read:
            self._newest[packet.sender] = packet.episode, packet.step
            self._behind.pop(packet.sender, None)
        elif self._has_restarted(packet, -episodes_ahead):
            sent_at = self._now + (first_round < rounds_behind) - self.least_delay
        else:
            raise BadPacket("stale")
        if not self._is_readable(sent_at):
            raise BadPacket("stale")
        if (key := (packet.sender, packet.episode, packet.step, first_round)) in self._held:
            raise BadPacket("repeated")
        self._held[key] = Held(sent_at, packet)

    def _has_restarted(self, packet: Packet, episodes_behind: int) -> bool:
        """Its counters have gone back, which no slow link explains, and yet they keep advancing."""
        counters, before = (packet.episode, packet.step), self._behind.get(packet.sender)
        if before is None:
            if counters < self._newest.get(packet.sender, (0, 0)) or episodes_behind > 1:
                self._behind[packet.sender] = Behind(counters, self._now, False)
            return False
        if counters > before.counters:
            # Early in an episode, the last one's packets may still be on their way.
            is_running = before.is_running or (self._now > before.came_at and self.step > self.max_age)
            self._behind[packet.sender] = Behind(counters, self._now, is_running)
            if is_running and not before.is_running:
                self.forget(packet.sender)  # its new counters may repeat those of its old packets
            return is_running
        if counters < before.counters and self._now > before.came_at + self.max_age:  # it has restarted again
            self._behind[packet.sender] = Behind(counters, self._now, False)
        return before.is_running and counters == before.counters and self._now == before.came_at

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

    def _is_readable(self, sent_at: int) -> bool:
        return sent_at >= max(self._began, self._now - self.max_age)
