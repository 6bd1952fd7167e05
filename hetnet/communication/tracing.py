"""Messages and attention as whole-team arrays, for `--dump`."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hetnet.communication.messages import Absorbed, Inbox, Message
from hetnet.layers.by_class import join


class RoundTrace(NamedTuple):
    messages: Tensor  # [envs, senders, width], or [envs, senders, receiving classes, width]; bool if binary
    attention: Tensor  # [envs, receivers, places, heads]


def trace_round(messages: Sequence[Message], inboxes: Sequence[Inbox], results: Sequence[Absorbed]) -> RoundTrace:
    """A method that reports no attention shows a weight of 1 for each message that arrived."""
    contents = [m.content if isinstance(m.content, Tensor) else torch.stack(list(m.content), 2) for m in messages]
    sent, rows = join(contents, 1), []
    for inbox, result in zip(inboxes, results, strict=True):
        given = inbox.mask.float() if result.attention is None else result.attention
        columns = [given] if isinstance(given, Tensor) else given
        by_head = [weights if weights.dim() == 4 else weights[..., None] for weights in columns]
        heads = max(weights.shape[-1] for weights in by_head)
        parts = [weights.expand(len(sent), -1, -1, heads) for weights in by_head]
        # A sparse inbox is split into classes by masks, so each class's weights cover all places.
        rows.append(torch.stack(parts).sum(0) if type(inbox) is Inbox else join(parts))
    return RoundTrace(sent > 0 if messages[0].binary else sent, join(rows, 1))
