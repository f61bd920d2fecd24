"""Pictures to tensors, for every extractor."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn import functional

from ..device import Hardware


def resize(image: Image, height: int, width: int, mode: str) -> Tensor:
    """(1, 3, height, width) bytes, channels last: Pillow's antialiased filters at several times its speed."""
    pixels = torch.from_numpy(np.array(image))[None].permute(0, 3, 1, 2)
    if pixels.shape[2:] == (height, width):
        return pixels
    return functional.interpolate(pixels, (height, width), mode=mode, antialias=True)


def normalize(pixels: Sequence[Tensor], mean: Sequence[float], std: Sequence[float], hardware: Hardware) -> Tensor:
    """One batch on the device, channels last, from the results of `resize`."""
    batch = torch.cat([image.permute(0, 2, 3, 1) for image in pixels]).to(hardware.device)
    count, height, width, _ = batch.shape
    # Whole rows of constants, because broadcasting over three channels does not vectorise.
    scale = (1 / (255 * torch.tensor(std))).repeat(width).to(hardware.device)
    shift = (-torch.tensor(mean) / torch.tensor(std)).repeat(width).to(hardware.device)
    rows = batch.flatten(2).float().mul_(scale).add_(shift).to(hardware.dtype)
    return rows.view(count, height, width, 3).permute(0, 3, 1, 2)
