"""From flat observations to features."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from hetnet.layers.by_class import Layers, join
from hetnet.layers.normalizer import Measured, Normalizer, box_columns
from hetnet.layers.scalars import Plugin
from hetnet.networks.set_encoder import Rows, SetEncoder, pieces, size_of
from hetnet.ops import Activation, Linear
from hetnet.settings.groups import ActorSettings, ModelSettings
from hetnet_envs.sets import BoundedGraph, BoundedSequence
from hetnet_envs.spaces import Space, leaves
from hetnet_envs.support.records import one_hot

MAX_IMAGE_CHANNELS = 32


def is_image(space: Space, settings: ActorSettings) -> TypeGuard[spaces.Box]:
    """Whether it is a Box with two axes of at least `image_min_side`, and either uint8 or with short channel axes."""
    if not isinstance(space, spaces.Box):
        return False
    sides, min_side = sorted(space.shape), settings.image_min_side
    if len(sides) == 2:
        return space.dtype == np.uint8 and sides[0] >= min_side
    if len(sides) == 4 and not settings.flat_image_stacks:
        frames, channels, *picture = (space.shape[axis] for axis in _stack_axes(space.shape))
        return min(picture) >= min_side and max(frames, channels) <= MAX_IMAGE_CHANNELS
    return len(sides) == 3 and sides[1] >= min_side and min(space.shape[0], space.shape[2]) <= MAX_IMAGE_CHANNELS


def _stack_axes(shape: Sequence[int]) -> list[int]:
    """The axes of a stack of frames: the two short ones, then rows and columns, the longest adjacent pair."""
    rows = max(range(3), key=lambda axis: min(shape[axis : axis + 2]))
    return [*(axis for axis in range(4) if axis not in (rows, rows + 1)), rows, rows + 1]


class ImageEncoder(nn.Module):
    """Strided convolutions until the picture is at most 5 x 5. A stack's frames count as more channels."""

    def __init__(self, space: spaces.Box, normalized: bool = False) -> None:
        super().__init__()
        self.shape = space.shape if len(space.shape) > 2 else (*space.shape, 1)
        if len(self.shape) == 4:
            axes = _stack_axes(self.shape)
            self.axes = [*axes[2:], *axes[:2]]
        else:
            self.axes = [0, 1, 2] if self.shape[2] <= self.shape[0] else [1, 2, 0]
        brightest = float(np.abs([space.low, space.high], dtype=float).max())
        self.scale = 1 / brightest if 1 < brightest < 2**16 else 1.0  # a larger bound stands for none
        sides, channels = [self.shape[axis] for axis in self.axes[:2]], math.prod(self.shape[i] for i in self.axes[2:])
        # Bounds say little: a grid of small codes may well declare 255.
        self.normalizer = Normalizer([True] * channels) if normalized else None
        self.layers = nn.Sequential()
        while not self.layers or max(sides) > 5:
            width, stride = (32 if self.layers else 16), (4 if min(sides) > 48 else 2)
            self.layers.extend([nn.Conv2d(channels, width, stride + 1, stride, stride // 2), nn.ReLU()])
            channels, sides = width, [(side - 1) // stride + 1 for side in sides]
        self.size = channels * sides[0] * sides[1]

    def forward(self, flat: Tensor) -> Tensor:
        pixels = self._pixels(flat)
        # Squashed and not clipped, since in a sparse grid every code is many deviations from the mean.
        pixels = pixels.float() * self.scale if self.normalizer is None else self.normalizer.standardize(pixels).asinh()
        features: Tensor = self.layers(pixels.permute(0, 3, 1, 2))
        return features.reshape(*flat.shape[:-1], self.size)

    def measure(self, flat: Tensor, present: Tensor | None) -> Iterator[Measured]:
        if self.normalizer is not None:
            pixels = self._pixels(flat) if present is None else self._pixels(flat)[present.flatten() > 0]
            # In parts, since the running moments are taken in float64.
            for part in pixels.split(max(1, 2**22 // flat.shape[-1])):
                yield self.normalizer, self.normalizer.measure(part)

    def _pixels(self, flat: Tensor) -> Tensor:
        """`[images, rows, columns, channels]`"""
        return flat.reshape(-1, *self.shape).permute(0, *(1 + axis for axis in self.axes)).flatten(3)


class Encoder(Plugin):
    """From one agent's flat observation, `[..., numbers]`, to `[..., output_size]`. Each class has its own."""

    output_size: int
    takes_float64 = False  # where the space has more digits than float32 holds; otherwise it always gets float32

    def __init__(self, space: Space, settings: ModelSettings) -> None:
        super().__init__()
        self.space = space
        self.output_size = spaces.flatdim(space)

    def unflatten(self, flat: Tensor) -> Any:
        """The observation in the form of its space, with the leading axes kept. Discrete values stay one-hot.

        A `Sequence` is a pair: its items, with an axis of `max_set_size`, and a bool mask of those that are there.
        """
        return _unflatten(self.space, flat)

    def measure(self, flat: Tensor, present: Tensor | None) -> Iterator[Measured]:
        """What these observations add to its normalizers."""
        return iter(())


def _unflatten(space: Space, flat: Tensor) -> Any:
    if isinstance(space, spaces.Dict):
        return dict(zip(space, _unflatten(spaces.Tuple(space.values()), flat), strict=True))
    if isinstance(space, spaces.Tuple):
        return tuple(map(_unflatten, space, flat.split([spaces.flatdim(part) for part in space], -1)))
    if isinstance(space, BoundedGraph):
        return _unflatten(space.parts, flat)
    if isinstance(space, BoundedSequence):
        rows = torch.unflatten(flat, -1, (space.limit, -1))
        return _unflatten(space.feature_space, rows[..., 1:]), rows[..., 0] > 0
    return flat.reshape(*flat.shape[:-1], *space.shape) if isinstance(space, spaces.Box | spaces.MultiBinary) else flat


class DefaultEncoder(Encoder):
    """Images go through convolutions, sets through a `SetEncoder`, and the other numbers through a normalizer."""

    takes_float64 = True

    def __init__(self, space: Space, settings: ActorSettings) -> None:
        super().__init__(space, settings)
        parts: list[Any] = [piece for leaf in leaves(space) for piece in pieces(leaf).values()]
        self.sizes = list(map(size_of, parts))
        images = {i: part for i, part in enumerate(parts) if is_image(part, settings)}
        sets = {i: part for i, part in enumerate(parts) if isinstance(part, Rows)}
        self._places = [i for i in range(len(parts)) if i not in images | sets], list(images), list(sets)
        scaled = [flag for i in self._places[0] for flag in box_columns(parts[i])]
        self.images = Layers([ImageEncoder(part, settings.normalize_images) for part in images.values()])
        self.sets = Layers([SetEncoder(part, len(scaled), settings) for part in sets.values()])
        self.normalizer = Normalizer(scaled) if settings.normalize_observations and any(scaled) else None
        encoders: list[ImageEncoder | SetEncoder] = [*self.images, *self.sets]
        self.output_size = len(scaled) + sum(encoder.size for encoder in encoders)

    @property
    def recordable(self) -> bool:
        return not self.images  # their statistics take a varying number of rows, and convolutions gain nothing

    def forward(self, flat: Tensor) -> Tensor:
        numbers, images, sets = self._separate(flat)
        numbers = numbers.float() if self.normalizer is None else self.normalizer(numbers)
        encoded_images = [encoder(image) for encoder, image in zip(self.images, images, strict=True)]
        encoded_sets = [encoder(items, numbers) for encoder, items in zip(self.sets, sets, strict=True)]
        return join([*([numbers] if self._places[0] else []), *encoded_images, *encoded_sets], -1)

    def measure(self, flat: Tensor, present: Tensor | None) -> Iterator[Measured]:
        numbers, images, sets = self._separate(flat)
        if self.normalizer is not None:
            yield self.normalizer, self.normalizer.measure(numbers, present)
        for encoder, image in zip(self.images, images, strict=True):
            yield from encoder.measure(image, present)
        for set_encoder, items in zip(self.sets, sets, strict=True):
            yield from set_encoder.measure(items, present)

    def _separate(self, flat: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """The plain numbers, the images and the sets."""
        if not (self.images or self.sets):
            return flat, [], []
        parts = flat.split(self.sizes, -1)
        numbers, images, sets = ([parts[i] for i in places] for places in self._places)
        return join(numbers, -1) if numbers else flat[..., :0], images, sets


class Embedding(nn.Module):
    """An encoder's output, beside `extra_size` more inputs, through `encoder_layers` layers of `hid_size`.

    With `agent_index`, each agent's first layer gains a learned vector for its number among `indices`.
    """

    indices: Tensor

    def __init__(
        self,
        encoder: Encoder,
        settings: ModelSettings,
        extra_size: int = 0,
        bias: float = 0.0,
        indices: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.encoder, self.activation = encoder, Activation[settings.activation]
        widths = [encoder.output_size + extra_size] + [settings.hid_size] * (settings.encoder_layers - 1)
        layers = [Linear(width, settings.hid_size) for width in widths]
        for layer in layers:
            nn.init.orthogonal_(layer.weight, gain=2**0.5)
            nn.init.constant_(layer.bias, bias)
        self.layers = Layers(layers)
        self.index_vectors = None
        if settings.agent_index and indices:
            self.index_vectors = nn.Parameter(torch.randn(max(indices) + 1, settings.hid_size) / 2)
            self.register_buffer("indices", one_hot(torch.tensor(indices), max(indices) + 1), persistent=False)

    def forward(self, flat: Tensor, extra: Tensor | None = None, indices: Tensor | None = None) -> Tensor:
        """`indices` are one-hot, for other agents than the whole class."""
        encoded = self.encoder(flat if self.encoder.takes_float64 else flat.float())
        first, *others = self.layers
        features: Tensor = first(encoded if extra is None else torch.cat([encoded, extra], -1), self.activation)
        if self.index_vectors is not None:
            features = features + (self.indices if indices is None else indices) @ self.index_vectors
        for layer in others:
            features = layer(features, self.activation)
        return features
