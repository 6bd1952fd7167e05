"""A round's messages as whole-team arrays, so that they can be read and changed between `emit` and the radio."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hetnet.communication.messages import Message
from hetnet.layers.by_class import join
from hetnet.system.errors import BadInputError


class Messages(NamedTuple):
    """What an intervention is given. It returns them changed, or only a new `content`, or None to leave them be."""

    content: Tensor  # [envs, senders, width]; or [envs, senders, receiving classes, width]. Bits are 0.0 and 1.0
    sent: Tensor  # [envs, senders] bool: False where an agent keeps silent
    round: int
    binary: bool
    agents: Sequence[str]  # the senders' names


Intervention = Callable[[Messages], Messages | Tensor | None]


class Foreign(NamedTuple):
    """One round's messages of agents that other networks play. They take the place of the actor's own."""

    content: Tensor
    sent: Tensor
    which: Tensor  # like `sent`: the agents whose messages these are


def intervene(
    messages: list[Message],
    round: int,
    agents: Sequence[str],
    foreign: Foreign | None,
    intervention: Intervention | None,
) -> list[Message]:
    """`messages` has one for each group of agents, and so has the result."""
    contents = [m.content if isinstance(m.content, Tensor) else torch.stack(list(m.content), 2) for m in messages]
    sends = [torch.ones_like(m.parts()[0][..., 0], dtype=torch.bool) if m.send is None else m.send for m in messages]
    content, sent = join(contents, 1), join(sends, 1)
    if foreign:
        content = torch.where(foreign.which.view(*sent.shape, *[1] * (content.dim() - 2)), foreign.content, content)
        sent = torch.where(foreign.which, foreign.sent, sent)
    if intervention:
        content, sent = _changed(
            intervention, Messages(content.clone(), sent.clone(), round, messages[0].binary, agents)
        )
    # A method may count its teammates otherwise once any of them can keep silent.
    is_gated = any(message.send is not None for message in messages) or not sent.all()
    sizes = [flags.shape[1] for flags in sends]
    return [
        message._replace(
            content=part if isinstance(message.content, Tensor) else part.unbind(2), send=send if is_gated else None
        )
        for message, part, send in zip(messages, content.split(sizes, 1), sent.split(sizes, 1), strict=True)
    ]


def _changed(intervention: Intervention, given: Messages) -> tuple[Tensor, Tensor]:
    result = intervention(given)
    result = given if result is None else result if isinstance(result, Messages) else given._replace(content=result)
    try:
        content = torch.as_tensor(result.content).to(given.content).expand_as(given.content)
        sent = torch.as_tensor(result.sent).to(given.sent).expand_as(given.sent)
    except (TypeError, ValueError, RuntimeError):
        raise BadInputError(
            f"the intervention must return None, the Messages with content {list(given.content.shape)} and sent "
            f"{list(given.sent.shape)}, or only such a content"
        ) from None
    return content, sent
