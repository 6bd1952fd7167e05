"""What is done to every message between `emit` and the radio, and between the radio and `absorb`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from hetnet.policies.channel.binary import BinaryCodec
from hetnet.policies.channel.messages import Message
from hetnet.policies.channel.noise import Noise


class Coding(NamedTuple):
    """Both are by round."""

    codecs: Mapping[int, BinaryCodec]
    age_vectors: Sequence[Tensor]  # empty without `--age_input`

    def encode(self, round: int, message: Message, noise: Noise) -> Message:
        return self.codecs[round].encode(message, noise) if round in self.codecs else message

    def decode(self, round: int, content: Tensor, age: Tensor | None) -> Tensor:
        """m + w age / (age + 2), which stays bounded on a link that is later than in training."""
        content = self.codecs[round].decode(content) if round in self.codecs else content
        if age is None or not self.age_vectors:
            return content
        return content + (age / (age + 2))[..., None] * self.age_vectors[round]
