"""The sparse transport. Each receiver's list of neighbours is its nearest few senders, so cost grows with the team."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hetnet.communication.history import Sent, Timeline
from hetnet.communication.messages import Inbox, Message
from hetnet.communication.neighbors import of_senders, offsets_to
from hetnet.communication.transport import Transport, flip_bits, whole_team
from hetnet.layers.by_class import join


class SparseTransport(Transport):
    @property
    def senders(self) -> Tensor:
        assert self.links.senders is not None
        return self.links.senders

    def deliver(self, round: int, messages: Sequence[Message], before: Sent | None) -> tuple[list[Inbox], Sent | None]:
        links, (mask, late) = self.links, self._arrive(round, messages, before)
        listed, in_range, age = self.senders, links.open, None
        if late and links.held is not None:
            listed, age = links.held, late.age.float()
        if not self.rules.settings.oracle_links:
            expects = self.rules.expects_everyone(any(message.send is not None for message in messages))
            in_range = mask | self.rules.get_buffer("full") if expects else mask
        elif age is not None:
            in_range = mask | ((listed[..., None] == self.senders[:, :, None]) & links.open[:, :, None]).any(-1)
        kinds = join([listed.new_full((count,), index) for index, count in enumerate(self.team.counts)], 0)
        offsets, inboxes, class_count = self._offsets(late), [], len(self.team.classes)
        flips = messages[0].binary and links.loss is not None
        # Where all receivers get the same bits, it is enough to decode each sender's once.
        parts = [] if late else [part if flips else self.coding.decode(round, part) for part in whole_team(messages)]
        for index, group in enumerate(self.groups):
            if late:
                content = late.newest(index, group, slice(None))
            else:
                content = of_senders(parts[index % len(parts)], listed[:, group])
            if flips and links.loss is not None:
                content = flip_bits(content, links.loss[:, group], self.tape)
            content = self.coding.decode(round, content) if late or flips else content
            heard, own_offsets = mask[:, group], None if offsets is None else offsets[:, group]
            own_age, classes = None if age is None else age[:, group], kinds[listed[:, group]]
            content = self.coding.annotate(round, content, own_age, own_offsets)
            own_age = content.new_zeros(heard.shape) if own_age is None else own_age
            inboxes.append(Inbox(content, heard, in_range[:, group], classes, class_count, own_age, own_offsets))
        return inboxes, late.after if late else None

    def _offsets(self, late: Timeline | None) -> Tensor | None:
        """From where the receiver is, to where the sender was when it spoke."""
        if (positions := self.links.positions) is None:
            return None
        if late and late.sent.positions is not None:
            return late.pick(late.sent.positions) - positions[:, :, None]
        return offsets_to(positions, self.senders)

    def to_places(self, by_sender: Tensor) -> Tensor:
        return of_senders(by_sender, self.senders)

    def reached(self, offered: Tensor, receivers: slice) -> Tensor:
        listeners = torch.zeros(offered.shape[:2], device=offered.device)
        listeners.scatter_add_(1, self.senders[:, receivers].flatten(1), offered[:, receivers].flatten(1).float())
        return listeners > 0
