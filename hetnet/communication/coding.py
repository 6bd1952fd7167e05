"""What is done to every message between `emit` and the radio, and between the radio and `absorb`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from hetnet.communication.binary import BinaryCodec
from hetnet.communication.messages import Message
from hetnet.communication.noise import Noise
from hetnet.communication.offsets import OffsetReader


class Coding(NamedTuple):
    """All are by round."""

    codecs: Mapping[int, BinaryCodec]
    age_vectors: Sequence[Tensor]  # empty without `--age_input`
    offset_readers: Sequence[OffsetReader] = ()

    def encode(self, round: int, message: Message, noise: Noise) -> Message:
        return self.codecs[round].encode(message, noise) if round in self.codecs else message

    def decode(self, round: int, content: Tensor) -> Tensor:
        return self.codecs[round].decode(content) if round in self.codecs else content

    def annotate(self, round: int, content: Tensor, age: Tensor | None, offsets: Tensor | None = None) -> Tensor:
        """m + w age / (age + 2), which stays bounded on a link that is later than in training. Then the offset."""
        if age is not None and self.age_vectors:
            content = content + (age / (age + 2))[..., None] * self.age_vectors[round]
        return self.offset_readers[round](content, offsets) if self.offset_readers else content
