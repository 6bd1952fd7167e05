"""What a method returns and receives. Each entry of `batch` is one step of one environment."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from torch import Tensor

from hetnet import ops

BITS_PER_NUMBER = 32
NOTHING: Mapping[str, Any] = MappingProxyType({})


class Message(NamedTuple):
    """What `emit` returns. A loss or a metric is `[batch, agents]`, or one number."""

    content: Tensor | Sequence[Tensor]  # [batch, agents, width], or one such for each class of receivers
    send: Tensor | None = None  # [batch, agents] bool: where false, the agent keeps silent
    binary: bool = False  # the content is 0s and 1s, which take one bit each
    losses: Mapping[str, Tensor] = NOTHING  # added to the algorithm's, and logged
    figures: Mapping[str, Tensor | float] = NOTHING  # only logged

    def parts(self) -> list[Tensor]:
        return [self.content] if isinstance(self.content, Tensor) else list(self.content)

    def to_class(self, index: int) -> Tensor:
        return self.content if isinstance(self.content, Tensor) else self.content[index]

    def bits(self) -> int:
        """The size in bits of each part."""
        return self.to_class(0).shape[-1] * (1 if self.binary else BITS_PER_NUMBER)


class Absorbed(NamedTuple):
    """What `absorb` returns to report losses, metrics or attention beside the new features."""

    features: Any
    losses: Mapping[str, Tensor] = NOTHING
    figures: Mapping[str, Tensor | float] = NOTHING
    # For dumps: [batch, agents, neighbours] or [..., heads], or one such for each inbox of `Inbox.by_class`.
    attention: Tensor | Sequence[Tensor] | None = None


@dataclass(eq=False)
class Inbox:
    """Each receiver's list of neighbours. A neighbour keeps its place through the rounds of a step.

    An axis has size 1 where all receivers, or all of the batch, share its values.
    """

    messages: Tensor  # [batch, agents or 1, neighbours, width]; meaningless where `mask` is false
    mask: Tensor  # [batch or 1, agents, neighbours] bool: the message has arrived
    in_range: Tensor  # the same shape: the neighbour is heard, or is a teammate that may only have gone unheard
    classes: Tensor  # [batch or 1, agents or 1, neighbours]: each one's index in `team.classes`
    class_count: int
    age: Tensor  # like `mask`, in float32: the steps since the message was sent
    offsets: Tensor | None = None  # [batch, agents, neighbours, 3] with `--comm_offsets`: from receiver to sender
    complete = False  # the mask is sure to be all true

    def by_class(self) -> Iterator[tuple[int, "Inbox"]]:
        """For each class that may be heard, its index and an inbox of its agents alone."""
        for index in range(self.class_count):
            members = self.classes == index
            mask, in_range = self.mask & members, self.in_range & members
            yield index, Inbox(self.messages, mask, in_range, self.classes, self.class_count, self.age, self.offsets)

    def dot(self, query: Tensor, keys: Tensor) -> Tensor:
        """`[batch, agents, neighbours]`, from each receiver's query and keys that are laid out like `messages`."""
        if keys.shape[1] == 1:
            return ops.pair_dots(query, keys.squeeze(1))
        return (keys @ query.unsqueeze(-1)).squeeze(-1)

    def softmax(self, scores: Tensor) -> Tensor:
        """Weights over the neighbours that are heard. With none they are all 0, and no gradient is NaN."""
        return ops.masked_softmax(scores, self.mask)

    def weighted_sum(self, weights: Tensor, values: Tensor | None = None) -> Tensor:
        """The messages, or `values` laid out like them, summed with weights that must be 0 outside the mask."""
        values = self.messages if values is None else values
        if values.shape[1] == 1:
            return ops.mix(weights, values.squeeze(1))
        return (weights.unsqueeze(-2) @ values).squeeze(-2)

    def mean(self) -> Tensor:
        """The mean of the messages that are heard; 0 with none."""
        return self.weighted_sum(self.mask / self.mask.sum(-1, keepdim=True).clamp(min=1).to(self.messages))
