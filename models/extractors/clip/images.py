"""CLIP's pooled embeddings and patch grids."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from ...device import Hardware
from ..kernels import Linear, attend
from ..pixels import normalize, resize
from .catalogue import Pretrained
from .layers import blocks, split, unit

_LONGEST_ASPECT = 8


class ImageEncoder:
    """Keeps no state between calls, so several threads can share it."""

    def __init__(self, model: str, pretrained: str, revision: str | None, hardware: Hardware) -> None:
        found = Pretrained.find(model, pretrained, revision)
        self.interpolation = found.preprocessing["interpolation"]
        self.tower = (_VisionTransformer if found.is_plain("vision_cfg") else _StockTower)(found, hardware)

    @torch.inference_mode()
    def __call__(self, images: Iterable[Image], squash: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Returns unit embeddings (images, width) in float32, and grids (images, patches, channels) in float16."""
        embeddings, grids = self.tower([self._square(image, squash) for image in images])
        return unit(embeddings), grids.half().contiguous().cpu().numpy()

    def _square(self, image: Image, squash: bool) -> Tensor:
        side, mode = self.tower.side, self.interpolation
        if squash:
            return resize(image, side, side, mode)
        short = min(image.size)
        if max(image.size) > _LONGEST_ASPECT * short:
            # Only the centre is kept, and a sliver scaled up whole would fill the memory.
            left, top = (max(0, length - 3 * short) // 2 for length in image.size)
            image = image.crop((left, top, image.width - left, image.height - top))
        width, height = (int(side * length / short) for length in image.size)
        top, left = round((height - side) / 2), round((width - side) / 2)
        return resize(image, height, width, mode)[..., top : top + side, left : left + side]


class _StockTower:
    def __init__(self, found: Pretrained, hardware: Hardware) -> None:
        self.visual, self.hardware = found.stock.visual.to(hardware.device, hardware.dtype), hardware
        self.normal, size = (found.preprocessing["mean"], found.preprocessing["std"]), self.visual.image_size
        self.side = size if isinstance(size, int) else size[0]

    def __call__(self, pixels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        batch = normalize(pixels, *self.normal, self.hardware)
        output = self.visual.forward_intermediates(batch, indices=1, normalize_intermediates=True)
        return output["image_features"], output["image_intermediates"][-1].flatten(2).transpose(1, 2)


class _VisionTransformer:
    def __init__(self, found: Pretrained, hardware: Hardware) -> None:
        config, tensors, self.hardware = found.config["vision_cfg"], found.tensors() / "visual", hardware
        self.side, self.patch = config["image_size"], config["patch_size"]
        self.heads = config["width"] // config.get("head_width", 64)
        # Normalising folds into the patches' weights. Pixels then run from -128 to 127, which bfloat16 holds exactly.
        mean, std = (255 * torch.tensor(found.preprocessing[name]) for name in ("mean", "std"))
        weight = tensors["conv1.weight"].permute(0, 2, 3, 1) / std
        self.patches = Linear(weight.flatten(1), (weight * (128 - mean)).sum((1, 2, 3)), hardware)
        self.first, self.positions = (
            tensors[name].to(hardware.device, hardware.dtype, copy=True)
            for name in ("class_embedding", "positional_embedding")
        )
        self.first_norm, self.last_norm = (
            (tensors / name).layer_norm(hardware.device, hardware.dtype) for name in ("ln_pre", "ln_post")
        )
        self.blocks = blocks(tensors, config["layers"], found.quick_gelu, hardware)
        self.project = Linear(tensors["proj"].T, None, hardware)

    def __call__(self, pixels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        size = self.patch
        patches = torch.cat([p.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 4, 5, 1) for p in pixels])
        patches = patches.flatten(3).flatten(1, 2).to(self.hardware.device).to(self.hardware.dtype).sub_(128)
        x = torch.cat([self.first.expand(len(patches), 1, -1), self.patches(patches)], dim=1)
        x = self.first_norm(x + self.positions)
        for block in self.blocks:
            x = block.after(x, attend(*split(block.before(x), self.heads)))
        x = self.last_norm(x)
        return self.project(x[:, 0].contiguous()), x[:, 1:]
