"""Packets: a header of 16 bytes, then the messages of one round or of several."""

import binascii
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

HEADER = struct.Struct("<IHHHIH")  # policy, sender, a bit for each round, episode, step, checksum
EPISODES, STEPS = 2**16, 2**32  # both counters wrap
LARGEST_NUMBER = 1e6  # a larger one could outweigh an action mask


class BadPacket(Exception):
    """Its text is the name under which it is counted."""


class Packet(NamedTuple):
    sender: int
    episode: int
    step: int
    messages: dict[int, NDArray[np.float32]]  # by round: [parts, width]


def _checksum(data: bytes) -> int:
    return binascii.crc_hqx(data[HEADER.size :], binascii.crc_hqx(data[: HEADER.size - 2], 0xFFFF))


class PacketFormat:
    def __init__(self, manifest: Mapping[str, Any]) -> None:
        self.policy, self.rounds = manifest["policy"], manifest["rounds"]
        # For each sender, the classes that get a part of their own in an addressed round.
        self.addresses = [manifest["classes"][agent["class"]]["addresses"] for agent in manifest["agents"]]

    def pack(self, packet: Packet) -> bytes:
        body = b"".join(
            (np.packbits(message > 0.5) if self.rounds[round]["binary"] else message.astype("<f4")).tobytes()
            for round, message in sorted(packet.messages.items())
        )
        rounds = sum(1 << round for round in packet.messages)
        fields = self.policy, packet.sender, rounds, packet.episode % EPISODES, packet.step % STEPS
        return HEADER.pack(*fields, _checksum(HEADER.pack(*fields, 0) + body)) + body

    def unpack(self, data: bytes) -> Packet:
        if len(data) < HEADER.size:
            raise BadPacket("damaged")
        policy, sender, rounds, episode, step, checksum = HEADER.unpack_from(data)
        if policy != self.policy:
            raise BadPacket("foreign")
        if checksum != _checksum(data) or sender >= len(self.addresses) or not 0 < rounds < 1 << len(self.rounds):
            raise BadPacket("damaged")
        messages, start = {}, HEADER.size
        for round, form in enumerate(self.rounds):
            if rounds >> round & 1:
                count = form["width"] * (len(self.addresses[sender]) if form["addressed"] else 1)
                end = start + ((count + 7) // 8 if form["binary"] else 4 * count)
                if end > len(data):
                    raise BadPacket("damaged")
                messages[round] = _numbers(data[start:end], count, form["binary"]).reshape(-1, form["width"])
                start = end
        if start != len(data):
            raise BadPacket("damaged")
        return Packet(sender, episode, step, messages)


def _numbers(body: bytes, count: int, binary: bool) -> NDArray[np.float32]:
    if binary:
        return np.unpackbits(np.frombuffer(body, np.uint8), count=count).astype(np.float32)
    numbers = np.frombuffer(body, "<f4")
    if not np.abs(numbers).max() <= LARGEST_NUMBER:
        raise BadPacket("not_finite")
    return numbers
