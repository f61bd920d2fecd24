"""Regions whose features are an image encoder's tokens inside a detector's boxes.

A detector's own features tell its 80 classes apart and little else, and its boxes leave out the scene. So the detector
gives only the boxes and their labels, and the first region is the whole picture.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch

from ..errors import ModelError
from .regions import Regions, pool

WHOLE_PICTURE = "whole picture"
# A captioner never magnifies a channel that varies far less than the others, and these few would be drowned out.
_EMPHASIS = 4
_USUAL_WIDTH = 2048  # which `import`, and the other tools that read exported regions, take for granted


def pooled_regions(found: Regions, size: tuple[int, int], tokens: np.ndarray, classes: Sequence[str]) -> Regions:
    """`size` is the picture's width and height, and `tokens` its square grid, row by row, as (patches, channels).

    A region's features are the mean of its tokens, its corners and area as fractions of the picture, and its score in
    the place of its class, and then zeros. The whole picture displaces the least confident box.
    """
    side = math.isqrt(len(tokens))
    if side * side != len(tokens):
        raise ModelError("Regions need a square grid of patches. Lower patches.grid, or set regions.features=detector")
    frame = np.array([*size, *size], np.float32)
    boxes = np.concatenate([[frame * (0, 0, 1, 1)], found.boxes[:-1]], dtype=np.float32)
    labels = [WHOLE_PICTURE, *found.labels[:-1]]
    scores = np.concatenate([[1], found.scores[:-1]], dtype=np.float32)

    corners = boxes / frame
    maps = torch.from_numpy(tokens.astype(np.float32)).T.unflatten(1, (side, side))
    means = pool(maps, torch.from_numpy(corners)).numpy()
    areas = (corners[:, 2:] - corners[:, :2]).prod(1, keepdims=True)
    is_of_class = np.array(labels)[:, None] == np.array([WHOLE_PICTURE, *classes])
    described = _EMPHASIS * np.hstack([corners, areas, is_of_class * scores[:, None]])
    features = np.hstack([means, described]).astype(np.float16)
    spare_channels = max(0, _USUAL_WIDTH - features.shape[1])
    return Regions(boxes, labels, scores, np.pad(features, ((0, 0), (0, spare_channels))))
