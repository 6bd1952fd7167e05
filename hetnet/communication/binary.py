"""`--use_binary` for a method that emits real numbers."""

from torch import Tensor, nn

from hetnet.communication.messages import Message
from hetnet.communication.noise import Noise
from hetnet.ops import Linear
from hetnet.settings.groups import ModelSettings


class BinaryCodec(nn.Module):
    """The sender turns a message into `msg_dim` bits, and each receiver turns those back into one of its width."""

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
