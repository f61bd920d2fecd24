"""Regions from DETR's boxes, pooled from the last map of its ResNet."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import torch
from PIL.Image import Image
from torch import Tensor

from ..accelerator import accelerate
from ..device import Hardware
from ..weights import Weights, hub_file, local_weights
from .detr_stock import Saved, detr_body, detr_heads, detr_positions, grid_of
from .pixels import squash
from .regions import Regions, choose_boxes, pool

_LIBRARIES = ("transformers", "timm")
_SMALLEST_SIDE = 224
_LONGEST_TO_SHORTEST = 1333 / 800
# Small pictures share the cost of reading the weights, and more pixels than this outgrow a CPU's cache.
_CPU_PIXELS = 640_000


def find_weights(name: str, revision: str | None = None) -> Weights:
    """`name` is a repository on the hub, or a folder that `save_pretrained` wrote."""
    if Path(name).is_dir():
        return Weights(Path(name), local_weights(Path(name) / "model.safetensors", revision).revision)
    config = hub_file(name, "config.json", revision=revision)
    hub_file(name, "model.safetensors", revision=config.revision)
    return Weights(config.path.parent, config.revision)


def input_size(width: int, height: int, size: int, enlarge: bool) -> tuple[int, int]:
    """(height, width) with the short side at `size`, and the long side capped as in DETR's training."""
    short, long = sorted((width, height))
    target = size if enlarge else min(size, max(short, _SMALLEST_SIDE))
    scale = min(target / short, round(size * _LONGEST_TO_SHORTEST) / long)
    return max(1, int(height * scale + 1e-6)), max(1, int(width * scale + 1e-6))


class Detr:
    def __init__(
        self,
        name: str,
        revision: str | None,
        hardware: Hardware,
        *,
        size: int,
        enlarge: bool,
        adaptive: bool,
        threshold: float,
    ) -> None:
        saved = Saved.of(find_weights(name, revision))
        self.hardware = hardware
        self.size = size
        self.enlarge = enlarge
        self.adaptive = adaptive
        self.threshold = threshold
        self.body = accelerate(detr_body, saved, hardware=hardware, libraries=_LIBRARIES)
        # In bfloat16 the positions' angles, and a box's corners, would be rounded to several pixels.
        exact = Hardware(hardware.device, torch.float32)
        self.positions = accelerate(detr_positions, saved, hardware=exact, libraries=_LIBRARIES)
        self.heads = accelerate(detr_heads, saved, hardware=exact, libraries=_LIBRARIES)
        self.classes: list[str] = self.heads.notes["labels"]

    def __call__(self, images: Iterable[Image]) -> list[Regions]:
        # Padding would make features depend on an image's neighbours, so only equal sizes share a batch.
        by_size: dict[tuple[int, int], list[tuple[int, tuple[int, int], Tensor]]] = defaultdict(list)
        for index, image in enumerate(images):
            size = input_size(*image.size, self.size, self.enlarge)
            by_size[size].append((index, image.size, squash(image, *size, "bilinear")))
        found: dict[int, Regions] = {}
        for (height, width), alike in by_size.items():
            count = max(1, _CPU_PIXELS // (height * width)) if self.hardware.device.type == "cpu" else len(alike)
            for start in range(0, len(alike), count):
                indices, originals, pixels = zip(*alike[start : start + count], strict=True)
                maps, logits, boxes = self.network(torch.stack(pixels))
                found.update(zip(indices, map(self._regions, originals, maps, logits.cpu(), boxes.cpu()), strict=True))
        return [found[index] for index in sorted(found)]

    def network(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From (batch, height, width, 3) bytes to the ResNet's maps, and each query's class logits and box."""
        (positions,) = self.positions(grid_of(pixels.shape[1], pixels.shape[2], self.body.notes["stride"]))
        maps, queries = self.body(pixels, positions)
        logits, boxes = self.heads(queries)
        return maps, logits, boxes

    def _regions(self, original: tuple[int, int], maps: Tensor, logits: Tensor, boxes: Tensor) -> Regions:
        scores, labels = logits.softmax(-1)[:, :-1].max(-1)
        kept = choose_boxes(scores, self.adaptive, self.threshold)
        centre = boxes[kept, :2]
        half = boxes[kept, 2:] / 2
        corners = torch.cat([centre - half, centre + half], dim=-1).clamp(0, 1)
        return Regions(
            (corners * torch.tensor(original * 2)).numpy(),
            [self.classes[label] for label in labels[kept].tolist()],
            scores[kept].numpy(),
            pool(maps, corners.to(maps.device)).half().cpu().numpy(),
        )
