"""The dense transport: the only code that sees two agents. Each receiver's list of neighbours is the whole team."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from hetnet.policies.by_class import join
from hetnet.policies.channel.links import Links
from hetnet.policies.channel.messages import Inbox, Message
from hetnet.policies.channel.noise import Tape
from hetnet_envs.team import Team


def lose_messages(offered: Tensor, loss: Tensor | None, tape: Tape) -> Tensor:
    """The links that deliver a real-valued message, which is lost whole or not at all."""
    return offered if loss is None else offered & (tape.draw(lambda: torch.rand_like(loss)) >= loss)


def bit_flips(loss: Tensor, bits: int, tape: Tape) -> Tensor:
    """`[batch, receivers, senders, bits]` bool."""
    chance = loss[..., None].expand(-1, -1, -1, bits)
    return tape.draw(lambda: torch.rand_like(chance) < chance)


class DenseTransport:
    """Messages come from, and inboxes go to, *groups*: each class apart, or the whole team as one."""

    def __init__(
        self, team: Team, groups: Sequence[slice], links: Links, tape: Tape, complete: bool, tracing: bool
    ) -> None:
        """`links` are `[batch or 1, receivers, senders]`. With `complete`, all of them are open."""
        self.team, self.groups, self.links, self.tape = team, groups, links, tape
        self.complete, self.tracing = complete and not tracing, tracing

    def offered(self, messages: Sequence[Message]) -> Tensor:
        """The links over which a message is sent, lost or not."""
        if all(message.send is None for message in messages):
            return self.links.open
        sends = [
            self.links.open.new_ones(message.parts()[0].shape[:2]) if message.send is None else message.send
            for message in messages
        ]
        return self.links.open & join(sends, 1)[:, None]

    def deliver(self, messages: Sequence[Message], decode: Callable[[Tensor], Tensor] | None = None) -> list[Inbox]:
        """Each group's inbox. `decode` is what every receiver first does to each message."""
        offered, binary = self.offered(messages), messages[0].binary
        mask = offered if binary else lose_messages(offered, self.links.loss, self.tape)
        complete = self.complete and mask is self.links.open
        inboxes: list[Inbox] = []
        for index, receivers in enumerate(self.groups):
            arrived = []
            for senders, message in zip(self.groups, messages, strict=True):
                content = message.to_class(index).unsqueeze(1)
                if binary and self.links.loss is not None:
                    flips = bit_flips(self.links.loss[:, receivers, senders], content.shape[-1], self.tape)
                    content = torch.where(flips, 1 - content, content)
                arrived.append(content if decode is None else decode(content))
            inboxes.append(TeamInbox(self, index, arrived, mask[:, receivers], complete))
        return inboxes


class TeamInbox(Inbox):
    """Everyone, with the receiver itself masked. Nothing is copied or computed until a method asks for it."""

    def __init__(
        self, transport: DenseTransport, group: int, arrived: list[Tensor], mask: Tensor, all_heard: bool
    ) -> None:
        self._transport, self._group, self._arrived, self._all_heard = transport, group, arrived, all_heard
        self.mask, self.class_count = mask, len(transport.team.classes)

    @cached_property
    def messages(self) -> Tensor:  # type: ignore[override]
        return join(self._arrived)

    @cached_property
    def in_range(self) -> Tensor:  # type: ignore[override]
        return self._transport.links.open[:, self._transport.groups[self._group]]

    @cached_property
    def classes(self) -> Tensor:  # type: ignore[override]
        counts = self._transport.team.counts
        return join([self.mask.new_full((1, 1, count), index, dtype=torch.long) for index, count in enumerate(counts)])

    def by_class(self) -> Iterator[tuple[int, Inbox]]:
        transport = self._transport
        if len(transport.groups) < self.class_count:
            yield from super().by_class()
            return
        for index, (senders, messages) in enumerate(zip(transport.groups, self._arrived, strict=True)):
            part = ClassInbox(self, index, senders, messages)
            part.complete = self._all_heard and index != self._group
            # With itself left out, an agent of a small class has one neighbour there or none, and needs no attention.
            if index == self._group and not transport.tracing:
                if messages.shape[2] == 1:
                    continue
                if messages.shape[1:3] == (1, 2):
                    part = PartnerInbox(self, index, senders, messages.transpose(1, 2).flip(1))
                    part.complete = self._all_heard
            yield index, part


class ClassInbox(Inbox):
    """One class's columns of a `TeamInbox`."""

    def __init__(self, whole: TeamInbox, index: int, senders: slice, messages: Tensor) -> None:
        self._whole, self._index, self._senders = whole, index, senders
        self.messages, self.class_count = messages, whole.class_count

    def _select(self, links: Tensor) -> Tensor:
        return links[..., self._senders]

    @cached_property
    def mask(self) -> Tensor:  # type: ignore[override]
        return self._select(self._whole.mask)

    @cached_property
    def in_range(self) -> Tensor:  # type: ignore[override]
        return self._select(self._whole.in_range)

    @cached_property
    def classes(self) -> Tensor:  # type: ignore[override]
        return self.messages.new_full((1, 1, self.messages.shape[2]), self._index, dtype=torch.long)


class PartnerInbox(ClassInbox):
    """In a class of two, each one's list holds the other alone."""

    def _select(self, links: Tensor) -> Tensor:
        return super()._select(links).any(-1, keepdim=True)
