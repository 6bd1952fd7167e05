"""The dense transport. Each receiver's list of neighbours is the whole team."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from hetnet.communication.history import Sent
from hetnet.communication.messages import Inbox, Message
from hetnet.communication.transport import Transport, flip_bits
from hetnet.layers.by_class import join


class DenseTransport(Transport):
    def deliver(self, round: int, messages: Sequence[Message], before: Sent | None) -> tuple[list[Inbox], Sent | None]:
        links, (mask, late) = self.links, self._arrive(round, messages, before)
        complete = self.complete and mask is links.open
        inboxes: list[Inbox] = []
        expected = self._expected(messages)
        for index, receivers in enumerate(self.groups):
            arrived, age = [], late.age[:, receivers].float() if late else None
            for senders, message in zip(self.groups, messages, strict=True):
                content = late.newest(index, receivers, senders) if late else message.to_class(index).unsqueeze(1)
                if message.binary and links.loss is not None:
                    content = flip_bits(content, links.loss[:, receivers, senders], self.tape)
                content = self.coding.decode(round, content)
                if len(self.team.agents) == 1:  # nobody hears it, so a recorded program need not compute it
                    content = torch.zeros_like(content)
                arrived.append(self.coding.annotate(round, content, None if age is None else age[..., senders]))
            inboxes.append(TeamInbox(self, index, arrived, mask[:, receivers], expected, age, complete))
        return inboxes, late.after if late else None

    def _expected(self, messages: Sequence[Message]) -> Tensor | None:
        """The links that count as in range though nothing is heard on them."""
        if self.rules.settings.oracle_links:
            return self.links.open
        may_keep_silent = any(message.send is not None for message in messages)
        return self.rules.get_buffer("others")[0] if self.rules.expects_everyone(may_keep_silent) else None

    def to_places(self, by_sender: Tensor) -> Tensor:
        return by_sender[:, None]

    def reached(self, offered: Tensor, receivers: slice) -> Tensor:
        return offered[:, receivers].any(1)


class TeamInbox(Inbox):
    """An inbox that lists the whole team, with the receiver masked. Each field is computed on first use."""

    def __init__(
        self,
        transport: DenseTransport,
        group: int,
        arrived: list[Tensor],
        mask: Tensor,
        expected: Tensor | None,
        age: Tensor | None,
        all_heard: bool,
    ) -> None:
        self._transport, self._group, self._arrived, self._all_heard = transport, group, arrived, all_heard
        self.mask, self._age, self.class_count = mask, age, len(transport.team.classes)
        self._expected = expected

    @cached_property
    def messages(self) -> Tensor:  # type: ignore[override]
        return join(self._arrived)

    @cached_property
    def in_range(self) -> Tensor:  # type: ignore[override]
        if self._expected is None:
            return self.mask
        return self._expected[:, self._transport.groups[self._group]] | self.mask

    @cached_property
    def age(self) -> Tensor:  # type: ignore[override]
        return self._arrived[0].new_zeros(self.mask.shape) if self._age is None else self._age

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
    def age(self) -> Tensor:  # type: ignore[override]
        return self._whole.age[..., self._senders][..., : self.messages.shape[2]]  # a partner's message is never late

    @cached_property
    def classes(self) -> Tensor:  # type: ignore[override]
        return self.messages.new_full((1, 1, self.messages.shape[2]), self._index, dtype=torch.long)


class PartnerInbox(ClassInbox):
    """For a class of two agents: each one's inbox lists only the other."""

    def _select(self, links: Tensor) -> Tensor:
        return super()._select(links).any(-1, keepdim=True)
