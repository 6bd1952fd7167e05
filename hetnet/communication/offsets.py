"""How the built-in methods read where a message comes from."""

import torch
from torch import Tensor, nn

from hetnet.ops import Linear
from hetnet.settings.groups import ChannelSettings
from hetnet_envs.interface import COORDINATES

LONGEST = 4.0  # units; a longer offset reads as one of this length


class OffsetReader(nn.Module):
    """m + ReLU(m + W [offset, direction, distance] + b).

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
        direction, length = offsets / distance.clamp(min=1e-12), (distance / self.unit).clamp(max=LONGEST)
        placed: Tensor = self.linear(torch.cat([direction * length, direction, length], -1))
        return messages + (messages + placed).relu_()
