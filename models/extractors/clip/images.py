"""CLIP's pooled embeddings and patch grids."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional

from ...accelerator import Frozen, accelerate
from ...device import Hardware
from ..pixels import RESIZERS, Normalize, noise
from .catalogue import LIBRARIES, Checkpoint, Preprocessing, find_weights
from .stock import load_image_tower


class ImageEncoder:
    """Keeps no state between calls, so several threads can share it."""

    def __init__(
        self, model: str, pretrained: str, revision: str | None, hardware: Hardware, preprocessing: Preprocessing
    ) -> None:
        checkpoint = find_weights(model, pretrained, revision)
        self.preprocessing = preprocessing
        self.network = accelerate(
            clip_images, checkpoint, preprocessing.mean, preprocessing.std, hardware=hardware, libraries=LIBRARIES
        )

    def __call__(self, images: Iterable[Image]) -> tuple[np.ndarray, np.ndarray]:
        """Returns unit embeddings (images, width) in float32, and grids (images, patches, channels) in float16."""
        resize = RESIZERS[self.preprocessing.resize]
        height, width = self.network.notes["size"]
        pixels = torch.stack([resize(image, height, width, self.preprocessing.interpolation) for image in images])
        maps, embeddings = self.network(pixels)
        grids = maps.flatten(2).transpose(1, 2)
        return functional.normalize(embeddings).cpu().numpy(), grids.half().contiguous().cpu().numpy()


class ImageTower(nn.Module):
    def __init__(self, visual: Any, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.normalize = Normalize(mean, std)
        self.visual = visual

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the last tokens, (batch, channels, rows, columns), and the embeddings that the text tower matches."""
        output = self.visual.forward_intermediates(self.normalize(pixels), indices=1, normalize_intermediates=True)
        return output["image_intermediates"][-1], output["image_features"]


def clip_images(checkpoint: Checkpoint, mean: Sequence[float], std: Sequence[float]) -> Frozen:
    visual = load_image_tower(checkpoint)
    size = input_size(visual)
    return Frozen(ImageTower(visual, mean, std), [(noise(2, *size),), (noise(1, *size),)], {"size": size})


def input_size(visual: Any) -> tuple[int, int]:
    size = visual.image_size
    return (size, size) if isinstance(size, int) else (size[0], size[1])
