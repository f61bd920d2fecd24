"""What every region extractor gives, and how it picks its boxes."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

FIXED_BOXES = 36
FEWEST_BOXES, MOST_BOXES = 10, 100


class Regions(NamedTuple):
    """One picture's regions, most confident first."""

    boxes: np.ndarray  # (regions, 4) float32: x1, y1, x2, y2 in the original's pixels
    labels: list[str]
    scores: np.ndarray  # (regions,) float32
    features: np.ndarray  # (regions, channels) float16
    attributes: list[str] | None = None


class Detector(Protocol):
    """Called from several threads at once, so it keeps no state between calls."""

    def __call__(self, images: Iterable[Image]) -> list[Regions]: ...


def choose_boxes(scores: Tensor, adaptive: bool, threshold: float) -> Tensor:
    """Indices of the best 36, or of those that reach the threshold but no fewer than 10 or more than 100."""
    count = min(max(int((scores >= threshold).sum()), FEWEST_BOXES), MOST_BOXES) if adaptive else FIXED_BOXES
    return scores.argsort(descending=True, stable=True)[:count]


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
    return shares @ maps.flatten(1).T
