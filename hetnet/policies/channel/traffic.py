"""Counting what is sent, from the messages themselves."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hetnet.policies.channel.links import Links
from hetnet.policies.channel.messages import Message
from hetnet.policies.channel.transport import DenseTransport


class Traffic(NamedTuple):
    """One step's. The first axis is 1 where all copies are alike."""

    bits: Tensor  # [envs, senders]
    used: Tensor  # [envs, receivers, senders] bool: a message went over this link in some round, lost or not
    possible: Tensor  # the same shape: both ends are present

    def plus(self, bits: Tensor, offered: Tensor) -> "Traffic":
        return Traffic(self.bits + bits, self.used | offered, self.possible)


def no_traffic(links: Links) -> Traffic:
    used = links.open.new_zeros(1, *links.open.shape[1:])
    return Traffic(used[:, 0].float(), used, links.possible)


def count_traffic(rounds: Sequence[Sequence[Message]], transport: DenseTransport) -> Traffic:
    """A broadcast counts once, if anyone can hear it. So does each class's part of a message, if that class can."""
    traffic = no_traffic(transport.links)
    for messages in rounds:
        offered, first = transport.offered(messages), messages[0]
        audiences = [offered] if len(first.parts()) == 1 else offered.split(transport.team.counts, 1)
        parts_heard = torch.stack([links.any(1) for links in audiences]).sum(0)
        traffic = traffic.plus(first.bits() * parts_heard, offered)
    return traffic
