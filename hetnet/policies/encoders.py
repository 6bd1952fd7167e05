"""From flat observations to features."""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from hetnet.policies.kernels import linear_tanh
from hetnet.policies.normalizer import Normalizer
from hetnet.settings.groups import ModelSettings
from hetnet_envs.spaces import Space, leaves

MAX_IMAGE_CHANNELS = 32


def is_image(space: Space) -> bool:
    """A Box with two sides of at least 5: with a short channel axis first or last, or in bytes with none."""
    if not isinstance(space, spaces.Box):
        return False
    sides = sorted(space.shape)
    if len(sides) == 2:
        return space.dtype == np.uint8 and sides[0] >= 5
    return len(sides) == 3 and sides[1] >= 5 and min(space.shape[0], space.shape[2]) <= MAX_IMAGE_CHANNELS


class ImageEncoder(nn.Module):
    """Strided convolutions until the picture is at most 5 x 5."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        self.shape = space.shape if len(space.shape) == 3 else (*space.shape, 1)
        self.channels_last = self.shape[2] <= self.shape[0]
        brightest = float(np.abs([space.low, space.high], dtype=float).max())
        self.scale = 1 / brightest if 1 < brightest < 2**16 else 1.0  # a larger bound stands for none
        channels, *sides = np.roll(self.shape, 1).tolist() if self.channels_last else self.shape
        self.layers = nn.Sequential()
        while not self.layers or max(sides) > 5:
            width, stride = (32 if self.layers else 16), (4 if min(sides) > 48 else 2)
            self.layers.extend([nn.Conv2d(channels, width, stride + 1, stride, stride // 2), nn.ReLU()])
            channels, sides = width, [(side - 1) // stride + 1 for side in sides]
        self.size = channels * sides[0] * sides[1]

    def forward(self, flat: Tensor) -> Tensor:
        images = flat.reshape(-1, *self.shape) * self.scale
        features: Tensor = self.layers(images.permute(0, 3, 1, 2) if self.channels_last else images)
        return features.reshape(*flat.shape[:-1], self.size)


class Encoder(nn.Module):
    """Images go through convolutions and the rest through a normalizer; then all of it through linear layers."""

    def __init__(self, space: Space, settings: ModelSettings, extra_size: int = 0, bias: float = 0.0) -> None:
        super().__init__()
        parts = list(leaves(space))
        self.sizes = [spaces.flatdim(part) for part in parts]
        self.pictured = [is_image(part) for part in parts]
        images = [ImageEncoder(part) for part in parts if isinstance(part, spaces.Box) and is_image(part)]
        scaled = [
            isinstance(part, spaces.Box) for part in parts if not is_image(part) for _ in range(spaces.flatdim(part))
        ]
        self.images = nn.ModuleList(images)
        self.normalizer = Normalizer(scaled) if settings.normalize_observations and any(scaled) else None
        self.tanh = settings.activation == "tanh"
        width = len(scaled) + sum(image.size for image in images) + extra_size
        self.layers = nn.ModuleList(
            nn.Linear(settings.hid_size if index else width, settings.hid_size)
            for index in range(settings.encoder_layers)
        )
        for layer in self.layers:
            assert isinstance(layer, nn.Linear)
            nn.init.orthogonal_(layer.weight, gain=2**0.5)
            nn.init.constant_(layer.bias, bias)

    def separate(self, flat: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The columns that are not images, and the images."""
        if not self.images:
            return flat, []
        parts = list(zip(flat.split(self.sizes, -1), self.pictured, strict=True))
        numbers = torch.cat([flat[..., :0], *(part for part, pictured in parts if not pictured)], -1)
        return numbers, [part for part, pictured in parts if pictured]

    def forward(self, flat: Tensor, extra: Tensor | None = None) -> Tensor:
        numbers, images = self.separate(flat)
        inputs = [numbers if self.normalizer is None else self.normalizer(numbers)]
        inputs += [encoder(image) for encoder, image in zip(self.images, images, strict=True)]
        inputs += [] if extra is None else [extra]
        # As rows: changing a view in place would make autograd copy its gradient.
        rows = (torch.cat(inputs, -1) if len(inputs) > 1 else inputs[0]).flatten(0, -2)
        for layer in self.layers:
            assert isinstance(layer, nn.Linear)
            rows = linear_tanh(rows, layer.weight, layer.bias) if self.tanh else layer(rows).relu_()
        return torch.unflatten(rows, 0, flat.shape[:-1])
