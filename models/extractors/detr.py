"""Regions from DETR's boxes, pooled from the last map of its ResNet."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from PIL.Image import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ..device import Hardware
from ..errors import ModelError
from ..weights import Weights, hub_weights, local_weights
from .detr_network import Network
from .pixels import normalize, resize
from .regions import Regions, choose_boxes
from .tensors import Tensors

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SMALLEST_SIDE = 224
_LONGEST_TO_SHORTEST = 1333 / 800
# Small pictures share the cost of reading the weights, and more pixels than this outgrow a CPU's cache.
_CPU_PIXELS = 640_000


def find_weights(name: str, revision: str | None = None) -> Weights:
    """`name` is a repository on the hub, or a folder that `save_pretrained` wrote."""
    if Path(name).is_dir():
        return Weights(Path(name), local_weights(Path(name) / "model.safetensors", revision).revision)
    config = hub_weights(name, lambda: hf_hub_download(name, "config.json", revision=revision))
    hub_weights(name, lambda: hf_hub_download(name, "model.safetensors", revision=config.revision))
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
        folder = find_weights(name, revision).path
        self.hardware, self.size, self.enlarge = hardware, size, enlarge
        self.adaptive, self.threshold = adaptive, threshold
        try:
            config = json.loads((folder / "config.json").read_bytes())
            self.labels: dict[str, str] = config.get("id2label", {})  # absent where the names are the default ones
            self.network = Network(config, Tensors(load_file(folder / "model.safetensors")), hardware)
        except (OSError, ValueError, KeyError, SafetensorError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ModelError(
                f"{folder} is not a whole DETR on a timm ResNet: {cause}. Set regions.weights to one that is"
            ) from error

    @torch.inference_mode()
    def __call__(self, images: Iterable[Image]) -> list[Regions]:
        # Padding would make features depend on an image's neighbours, so only equal sizes share a batch.
        by_size: dict[tuple[int, int], list[tuple[int, tuple[int, int], Tensor]]] = defaultdict(list)
        for index, image in enumerate(images):
            size = input_size(*image.size, self.size, self.enlarge)
            by_size[size].append((index, image.size, resize(image, *size, "bilinear")))
        found: dict[int, Regions] = {}
        for (height, width), alike in by_size.items():
            count = max(1, _CPU_PIXELS // (height * width)) if self.hardware.device.type == "cpu" else len(alike)
            for start in range(0, len(alike), count):
                indices, originals, pixels = zip(*alike[start : start + count], strict=True)
                outputs = self.network(normalize(pixels, _MEAN, _STD, self.hardware))
                found.update(zip(indices, map(self._regions, originals, *outputs), strict=True))
        return [found[index] for index in sorted(found)]

    def _regions(self, original: tuple[int, int], maps: Tensor, logits: Tensor, boxes: Tensor) -> Regions:
        scores, labels = logits.softmax(-1)[:, :-1].max(-1)
        kept = choose_boxes(scores, self.adaptive, self.threshold)
        centre, half = boxes[kept, :2], boxes[kept, 2:] / 2
        corners = torch.cat([centre - half, centre + half], dim=-1).clamp(0, 1)
        return Regions(
            (corners.cpu() * torch.tensor(original * 2)).numpy(),
            [self.labels.get(str(label), f"LABEL_{label}") for label in labels[kept].tolist()],
            scores[kept].cpu().numpy(),
            pool(maps, corners).half().cpu().numpy(),
        )


def pool(maps: Tensor, corners: Tensor) -> Tensor:
    """The mean of (channels, rows, columns) over each box, a cell counting by how much of it is inside.

    `corners` is (boxes, 4) as fractions of the picture. Returns (boxes, channels).
    """

    def overlap(low: Tensor, high: Tensor, cells: int) -> Tensor:
        edges = torch.linspace(0, 1, cells + 1, device=maps.device)
        low = low.clamp(max=1 - 1e-3)
        high = torch.maximum(high, low + 1e-3)
        inside = (torch.minimum(high[:, None], edges[1:]) - torch.maximum(low[:, None], edges[:-1])).clamp(min=0)
        return inside / inside.sum(1, keepdim=True)

    rows = overlap(corners[:, 1], corners[:, 3], maps.shape[1])
    columns = overlap(corners[:, 0], corners[:, 2], maps.shape[2])
    shares = (rows[:, :, None] * columns[:, None, :]).flatten(1)
    return shares.to(maps.dtype) @ maps.flatten(1).T
