"""What the transports share. They are the only code that sees two agents."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hetnet.communication.coding import Coding
from hetnet.communication.history import Sent, Timeline
from hetnet.communication.interventions import Intervention
from hetnet.communication.links import LinkRules, Links
from hetnet.communication.messages import Inbox, Message
from hetnet.communication.noise import Tape
from hetnet.layers.by_class import join
from hetnet.layers.scalars import Scalars


class Mode(NamedTuple):
    rules: LinkRules
    coding: Coding
    complete: bool  # everyone is sure to hear everyone else
    scalars: Scalars
    acting: bool = False  # one step, whose noise is kept and whose traffic is counted
    noiseless: bool = False  # the method's noise is its median
    tracing: bool = False
    intervention: Intervention | None = None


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


def flip_bits(bits: Tensor, loss: Tensor, tape: Tape) -> Tensor:
    """`[batch, receivers, senders, width]`: the bits as received, each flipped with its link's chance `loss`."""
    chance = loss[..., None].expand(-1, -1, -1, bits.shape[-1])
    return torch.where(tape.draw(lambda: torch.rand_like(chance) < chance), 1 - bits, bits)


class Transport(ABC):
    """Messages come from, and inboxes go to, *groups*: each class apart, or the whole team as one."""

    def __init__(self, mode: Mode, groups: Sequence[slice], links: Links, tape: Tape) -> None:
        """`links` are `[batch or 1, receivers, places]`. With `mode.complete`, all of them are open."""
        self.rules, self.team, self.groups, self.links, self.tape = mode.rules, mode.rules.team, groups, links, tape
        self.coding, self.complete, self.tracing = mode.coding, mode.complete and not mode.tracing, mode.tracing

    @abstractmethod
    def deliver(self, round: int, messages: Sequence[Message], before: Sent | None) -> tuple[list[Inbox], Sent | None]:
        """Each group's inbox. If messages can be late, the round's history goes in and comes out."""

    @abstractmethod
    def to_places(self, by_sender: Tensor) -> Tensor:
        """From `[batch, senders]` to the shape of the links."""

    @abstractmethod
    def reached(self, offered: Tensor, receivers: slice) -> Tensor:
        """`[batch, senders]` bool: one of these receivers has an offered link from it."""

    def offered(self, messages: Sequence[Message]) -> Tensor:
        """The links over which a message is sent, lost or not."""
        if all(message.send is None for message in messages):
            return self.links.open
        return self.links.open & self.to_places(self._spoke(messages))

    def count_traffic(self, rounds: Sequence[Sequence[Message]]) -> Traffic:
        """A broadcast counts once, if anyone can hear it. So does each class's part of a message, if that class can."""
        links = self.links
        used = links.open.new_zeros(1, *links.open.shape[1:])
        bits = used[..., 0].float()
        for messages in rounds:
            offered, first = self.offered(messages), messages[0]
            audiences = [slice(None)] if len(first.parts()) == 1 else self.team.slices
            parts_heard = torch.stack([self.reached(offered, receivers) for receivers in audiences]).sum(0)
            bits, used = bits + first.bits() * parts_heard, used | offered
        return Traffic(bits, used, links.senders)

    def _arrive(self, round: int, messages: Sequence[Message], before: Sent | None) -> tuple[Tensor, Timeline | None]:
        """The mask of the links on which a message has arrived, and the timeline if messages can be late."""
        links, late = self.links, None
        if links.arrivals is None:
            mask = self.offered(messages)
        elif before is None:
            mask = self.offered(messages) & links.arrivals[..., round]
        else:
            now = Sent(whole_team(messages), self._spoke(messages), links.positions)
            late = Timeline(before, now, links.arrivals, links.held)
            mask = late.mask
        if (loss := links.loss) is not None and not messages[0].binary:  # real numbers are lost whole; bits flip
            mask = mask & (self.tape.draw(lambda: torch.rand_like(loss)) >= loss)
        return mask, late

    def _spoke(self, messages: Sequence[Message]) -> Tensor:
        """`[batch, senders]` bool: who has not kept silent."""
        sends = [
            self.links.open.new_ones(message.parts()[0].shape[:2]) if message.send is None else message.send
            for message in messages
        ]
        return join(sends, 1)


def whole_team(messages: Sequence[Message]) -> list[Tensor]:
    """All groups' contents joined as `[batch, senders, width]`: one tensor, or one for each class of receivers."""
    return [join(by_group, 1) for by_group in zip(*map(Message.parts, messages), strict=True)]
