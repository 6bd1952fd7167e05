"""Counting what is sent, from the messages themselves."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hetnet.communication.messages import Message
from hetnet.communication.transport import Transport


class Traffic(NamedTuple):
    """What was sent in one step. The first axis is 1 where all environments are alike."""

    bits: Tensor  # [envs, senders]
    used: Tensor  # [envs, receivers, places] bool: a message went over this link in some round, lost or not
    senders: Tensor | None  # as in `Links`

    def table(self, env: int) -> Tensor:
        """One environment's `used` as a sparse `[receivers, senders]` tensor."""
        used = self.used[env % len(self.used)]
        receivers, places = used.nonzero().unbind(1)
        senders = places if self.senders is None else self.senders[env % len(self.senders), receivers, places]
        pairs = torch.stack([receivers, senders])
        with torch.sparse.check_sparse_tensor_invariants(False):  # torch 2.11 warns unless it is said this way
            return torch.sparse_coo_tensor(pairs, used[used], (len(used), len(used))).coalesce()


def count_traffic(rounds: Sequence[Sequence[Message]], transport: Transport) -> Traffic:
    """A broadcast counts once, if anyone can hear it. So does each class's part of a message, if that class can."""
    links = transport.links
    used = links.open.new_zeros(1, *links.open.shape[1:])
    bits = used[..., 0].float()
    for messages in rounds:
        offered, first = transport.offered(messages), messages[0]
        audiences = [slice(None)] if len(first.parts()) == 1 else transport.team.slices
        parts_heard = torch.stack([transport.reached(offered, receivers) for receivers in audiences]).sum(0)
        bits, used = bits + first.bits() * parts_heard, used | offered
    return Traffic(bits, used, links.senders)
