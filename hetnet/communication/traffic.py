"""Counting what is sent, from the messages themselves."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hetnet.communication.links import Links
from hetnet.communication.messages import Message
from hetnet.communication.transport import Transport


class Traffic(NamedTuple):
    """One step's. The first axis is 1 where all copies are alike."""

    bits: Tensor  # [envs, senders]
    used: Tensor  # [envs, receivers, places] bool: a message went over this link in some round, lost or not
    senders: Tensor | None  # as in `Links`

    def plus(self, bits: Tensor, offered: Tensor) -> "Traffic":
        return Traffic(self.bits + bits, self.used | offered, self.senders)

    def table(self, copy: int) -> Tensor:
        """One copy's `used` as a sparse `[receivers, senders]` tensor."""
        used = self.used[copy % len(self.used)]
        receivers, places = used.nonzero().unbind(1)
        senders = places if self.senders is None else self.senders[copy % len(self.senders), receivers, places]
        pairs = torch.stack([receivers, senders])
        with torch.sparse.check_sparse_tensor_invariants(False):  # torch 2.11 warns unless it is said this way
            return torch.sparse_coo_tensor(pairs, used[used], (len(used), len(used))).coalesce()


def no_traffic(links: Links) -> Traffic:
    used = links.open.new_zeros(1, *links.open.shape[1:])
    return Traffic(used[..., 0].float(), used, links.senders)


def count_traffic(rounds: Sequence[Sequence[Message]], transport: Transport) -> Traffic:
    """A broadcast counts once, if anyone can hear it. So does each class's part of a message, if that class can."""
    traffic = no_traffic(transport.links)
    for messages in rounds:
        offered, first = transport.offered(messages), messages[0]
        audiences = [slice(None)] if len(first.parts()) == 1 else transport.team.slices
        parts_heard = torch.stack([transport.reached(offered, receivers) for receivers in audiences]).sum(0)
        traffic = traffic.plus(first.bits() * parts_heard, offered)
    return traffic
