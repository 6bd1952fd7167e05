"""What is done to every message between `emit` and the radio, and between the radio and `absorb`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hetnet.communication.messages import Message
from hetnet.communication.noise import Noise
from hetnet.ops import Linear
from hetnet.settings.groups import ChannelSettings, ModelSettings
from hetnet_envs.interface import COORDINATES

LONGEST_OFFSET = 4.0  # units; a longer offset reads as one of this length


class BinaryCodec(nn.Module):
    """`--use_binary` for a method that emits real numbers: the sender encodes `msg_dim` bits, and receivers decode."""

    def __init__(self, width: int, settings: ModelSettings) -> None:
        super().__init__()
        self.noisy = settings.binarizer == "gumbel"
        self.to_bits = Linear(width, settings.msg_dim)
        self.from_bits = Linear(settings.msg_dim, width)

    def encode(self, message: Message, noise: Noise) -> Message:
        parts = [noise.binarize(self.to_bits(part), self.noisy) for part in message.parts()]
        return message._replace(content=parts[0] if isinstance(message.content, Tensor) else parts, binary=True)

    def decode(self, bits: Tensor) -> Tensor:
        numbers: Tensor = self.from_bits(2 * bits - 1)
        return numbers


class OffsetReader(nn.Module):
    """How the built-in methods read where a message comes from: m + ReLU(m + W [offset, direction, distance] + b).

    The ReLU lets a receiver tell how far away a thing is that the message places relative to its sender.
    """

    def __init__(self, width: int, settings: ChannelSettings) -> None:
        super().__init__()
        ranges = settings.comm_range.values() if isinstance(settings.comm_range, dict) else [settings.comm_range]
        longest_range = max((distance for distance in ranges if distance > 0), default=1)
        # A parameter, so that it is saved: an offset keeps its scale when a later run changes the range.
        self.unit = nn.Parameter(torch.tensor(float(longest_range)), requires_grad=False)
        self.linear = Linear(2 * COORDINATES + 1, width)

    def forward(self, messages: Tensor, offsets: Tensor) -> Tensor:
        distance = offsets.square().sum(-1, keepdim=True).sqrt()
        direction, length = offsets / distance.clamp(min=1e-12), (distance / self.unit).clamp(max=LONGEST_OFFSET)
        placed: Tensor = self.linear(torch.cat([direction * length, direction, length], -1))
        return messages + (messages + placed).relu_()


class Coding(NamedTuple):
    """The layers that encode, decode and annotate messages. Each field is indexed by round."""

    codecs: Mapping[int, BinaryCodec]
    age_vectors: Sequence[Tensor]  # empty without `--age_input`
    offset_readers: Sequence[OffsetReader] = ()

    def encode(self, round: int, message: Message, noise: Noise) -> Message:
        return self.codecs[round].encode(message, noise) if round in self.codecs else message

    def decode(self, round: int, content: Tensor) -> Tensor:
        return self.codecs[round].decode(content) if round in self.codecs else content

    def annotate(self, round: int, content: Tensor, age: Tensor | None, offsets: Tensor | None = None) -> Tensor:
        """Add the age, as m + w age / (age + 2), which stays bounded under longer delays. Then add the offset."""
        if age is not None and self.age_vectors:
            content = content + (age / (age + 2))[..., None] * self.age_vectors[round]
        return self.offset_readers[round](content, offsets) if self.offset_readers else content
