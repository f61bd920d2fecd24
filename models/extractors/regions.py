"""What every region extractor gives, and how it picks its boxes."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np
from PIL.Image import Image
from torch import Tensor

FIXED_BOXES = 36
FEWEST_BOXES, MOST_BOXES = 10, 100


class Regions(NamedTuple):
    """One picture's regions, most confident first."""

    boxes: np.ndarray  # (regions, 4) float32: x1, y1, x2, y2 in the original's pixels
    labels: list[str]
    scores: np.ndarray  # (regions,) float32
    features: np.ndarray  # (regions, 2048) float16
    attributes: list[str] | None = None


class Detector(Protocol):
    """Called from several threads at once, so it keeps no state between calls."""

    def __call__(self, images: Iterable[Image]) -> list[Regions]: ...


def choose_boxes(scores: Tensor, adaptive: bool, threshold: float) -> Tensor:
    """Indices of the best 36, or of those that reach the threshold but no fewer than 10 or more than 100."""
    count = min(max(int((scores >= threshold).sum()), FEWEST_BOXES), MOST_BOXES) if adaptive else FIXED_BOXES
    return scores.argsort(descending=True, stable=True)[:count]
