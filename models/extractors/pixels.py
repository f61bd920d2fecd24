"""Pictures to tensors, for every extractor. Until a network's first layer they are bytes, (height, width, 3).

A library says how its weights want their pictures. Its own transform is not called, since importing it takes longer
than captioning a picture, and Pillow resizes several times slower than torch. The tests compare the two.
"""

from collections.abc import Sequence

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional

_LONGEST_ASPECT = 8


class Normalize(nn.Module):
    """(batch, height, width, 3) bytes to (batch, 3, height, width) floats. Bytes are quicker to move to a GPU."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.mean = nn.Buffer(255 * torch.tensor(mean).view(1, 3, 1, 1))
        self.std = nn.Buffer(255 * torch.tensor(std).view(1, 3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std


def noise(count: int, height: int, width: int) -> Tensor:
    """A batch of pictures to trace a network with."""
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (count, height, width, 3), dtype=torch.uint8, generator=generator)


def squash(image: Image, height: int, width: int, interpolation: str) -> Tensor:
    """The whole frame at this size, by Pillow's antialiased filters."""
    pixels = torch.from_numpy(np.array(image))
    if pixels.shape[:2] == (height, width):
        return pixels
    resized = functional.interpolate(
        pixels[None].permute(0, 3, 1, 2), (height, width), mode=interpolation, antialias=True
    )
    return resized[0].permute(1, 2, 0)


def crop(image: Image, height: int, width: int, interpolation: str) -> Tensor:
    """The centre of the picture, scaled to cover this size."""
    short = min(image.size)
    if max(image.size) > _LONGEST_ASPECT * short:
        # Only the centre is kept, and a sliver scaled up whole would fill the memory.
        left, top = (max(0, length - 3 * short) // 2 for length in image.size)
        image = image.crop((left, top, image.width - left, image.height - top))
    whole = int if height == width else round  # as open_clip has it
    scaled_height = max(height, whole(width * image.height / image.width))
    scaled_width = max(width, whole(height * image.width / image.height))
    top = round((scaled_height - height) / 2)
    left = round((scaled_width - width) / 2)
    return squash(image, scaled_height, scaled_width, interpolation)[top : top + height, left : left + width]


def pad(image: Image, height: int, width: int, interpolation: str) -> Tensor:
    """The whole frame in its own proportions, between black bars."""
    shrink = max(image.height / height, image.width / width)
    scaled_height = max(1, round(image.height / shrink))
    scaled_width = max(1, round(image.width / shrink))
    top = (height - scaled_height) // 2
    left = (width - scaled_width) // 2
    framed = torch.zeros(height, width, 3, dtype=torch.uint8)
    framed[top : top + scaled_height, left : left + scaled_width] = squash(
        image, scaled_height, scaled_width, interpolation
    )
    return framed


RESIZERS = {"crop": crop, "squash": squash, "pad": pad}
