"""Packets: a header of 16 bytes, then the messages of one round or of several."""

import binascii
import math
import struct
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

HEADER = struct.Struct("<IHHHIH")  # policy, sender, a bit for each round, episode, step, checksum
CHECKSUM_AT = HEADER.size - 2
EPISODES, STEPS = 2**16, 2**32  # both counters wrap
MOST_ROUNDS = 16
POSITION = struct.Struct("<3f")
FLOAT = np.dtype("<f4")
# The last byte of each float32 that is finite and under 2^21 in size. A larger one could overflow the networks.
IN_BOUNDS = bytes(byte for byte in range(256) if byte & 0x7F < 0x4A)


class BadPacket(Exception):
    """Its text is the name under which it is counted."""


class Packet(NamedTuple):
    sender: int
    episode: int
    step: int
    bodies: dict[int, bytes]  # by round, in order
    position: bytes = b""  # the sender's, as three float32, if agents hear only their nearest


class PacketFormat:
    def __init__(self, manifest: Mapping[str, Any]) -> None:
        self.policy, self.rounds = manifest["policy"], manifest["rounds"]
        self._position_size = POSITION.size if "neighbors" in manifest else 0
        # For each sender, the classes that get a part of their own in an addressed round.
        self._addresses = [manifest["classes"][agent["class"]]["addresses"] for agent in manifest["agents"]]
        self._sizes = [[body_size(form, len(to)) for form in self.rounds] for to in self._addresses]

    def to_body(self, round: int, message: NDArray[Any]) -> bytes:
        if self.rounds[round]["binary"]:
            return np.packbits(message > 0.5).tobytes()
        body = np.asarray(message, FLOAT).tobytes()
        if not _is_in_bounds(body):
            warnings.warn("a message holds NaN or a number of 2^21 or more, so nobody will read it", stacklevel=1)
        return body

    def part(self, packet: Packet, round: int, receiving_class: int) -> NDArray[Any]:
        form, body = self.rounds[round], packet.bodies[round]
        width = form["width"]
        start = width * self._addresses[packet.sender].index(receiving_class) if form["addressed"] else 0
        if form["binary"]:
            return np.unpackbits(np.frombuffer(body, np.uint8))[start : start + width]
        return np.frombuffer(body, FLOAT, width, 4 * start)

    def pack(self, packet: Packet) -> bytes:
        rounds, body = sum(1 << round for round in packet.bodies), b"".join([packet.position, *packet.bodies.values()])
        fields = self.policy, packet.sender, rounds, packet.episode % EPISODES, packet.step % STEPS
        return HEADER.pack(*fields, _checksum(HEADER.pack(*fields, 0), body)) + body

    def unpack(self, data: bytes, receiver: int) -> Packet:
        if len(data) < HEADER.size:
            raise BadPacket("damaged")
        (policy, sender, rounds, episode, step, checksum), body = HEADER.unpack_from(data), data[HEADER.size :]
        if policy != self.policy:
            raise BadPacket("foreign")
        if sender == receiver:
            raise BadPacket("own")
        if checksum != _checksum(data, body) or sender >= len(self._sizes) or not 0 < rounds < 1 << len(self.rounds):
            raise BadPacket("damaged")
        bodies, start, position = {}, self._position_size, body[: self._position_size]
        for round, size in enumerate(self._sizes[sender]):
            if rounds >> round & 1:
                bodies[round], start = body[start : start + size], start + size
        if start != len(body):
            raise BadPacket("damaged")
        for round, numbers in bodies.items():
            if not self.rounds[round]["binary"] and not _is_in_bounds(numbers):
                raise BadPacket("not_finite")
        if position and not all(map(math.isfinite, POSITION.unpack(position))):
            raise BadPacket("not_finite")
        return Packet(sender, episode, step, bodies, position)


def _is_in_bounds(floats: bytes) -> bool:
    return not floats[3::4].translate(None, IN_BOUNDS)


def _checksum(header: bytes, body: bytes) -> int:
    return binascii.crc_hqx(header[:CHECKSUM_AT] + body, 0xFFFF)


def body_size(form: Mapping[str, Any], addresses: int) -> int:
    count: int = form["width"] * (addresses if form["addressed"] else 1)
    return (count + 7) // 8 if form["binary"] else 4 * count
