"""A caption word by word, with a heat map of where the model looked for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from ..storage.snapshots import Snapshot
from .pictures import LARGEST, Gallery, Picture, data_url

type Box = Sequence[float]  # left, top, right and bottom, in the original's pixels
# Red, green, blue and opacity, from no attention to the most. The page's legend is drawn from it too.
RAMP = ((8, 10, 50, 140), (190, 30, 110, 105), (255, 225, 30, 115))
_CELLS = 64  # along a heat map's longer side
_LEVELS = 32
_BLUR = 1.2  # in cells
_NARROWEST = 5  # a box is drawn at least this many cells wide, or the blur would dim it


class Word(NamedTuple):
    text: str
    tag: str
    gate: float | None
    weights: Sequence[float]  # its attention to each of the caption's boxes


class Explained(NamedTuple):
    """A caption, word by word."""

    image: dict[str, Any]  # its row of `images`
    snapshot: Snapshot
    boxes: list[Box]  # the regions and patches that the model sees
    words: list[Word]


class WordView(NamedTuple):
    picture: Picture
    parts: int
    words: list[Word]
    heat_maps: list[str | None]  # for each word, a picture to lay over the photograph

    @property
    def opening(self) -> int:
        """The word that is chosen at first: a noun says more than "a"."""
        return next((place for place, word in enumerate(self.words) if word.tag == "NOUN"), 0)


def word_view(explained: Explained, gallery: Gallery) -> WordView:
    picture = gallery.add(explained.image, LARGEST, explained.snapshot)
    heat_maps: list[str | None] = [None] * len(explained.words)
    if explained.boxes and picture.width and picture.height:
        size = picture.width, picture.height
        heat_maps = [_coloured(heat(explained.boxes, word.weights, *size)) for word in explained.words]
    return WordView(picture, len(explained.boxes), explained.words, heat_maps)


def heat(boxes: Sequence[Box], weights: Sequence[float], width: int, height: int) -> np.ndarray:
    """(rows, columns) over the picture: the largest weight of a box that covers each cell, where 1 is the top one."""
    scale = _CELLS / max(width, height)
    cells = np.zeros((max(1, round(height * scale)), max(1, round(width * scale))))
    for box, weight in zip(boxes, weights, strict=True):
        left, top, right, bottom = (np.nan_to_num(box, posinf=0, neginf=0) * scale).tolist()
        covered = cells[_span(top, bottom, cells.shape[0]), _span(left, right, cells.shape[1])]
        np.maximum(covered, weight, out=covered)
    return np.nan_to_num(cells / max(cells.max(), 1e-12))


def _span(start: float, stop: float, cells: int) -> slice:
    length = max(round(stop - start), _NARROWEST)
    first = max(0, min(round((start + stop - length) / 2), cells - _NARROWEST))
    return slice(first, max(round((start + stop + length) / 2), first + _NARROWEST))


def _coloured(cells: np.ndarray) -> str:
    smooth = Image.fromarray((255 * cells).astype(np.uint8)).filter(ImageFilter.GaussianBlur(_BLUR))
    levels = Image.fromarray(np.asarray(smooth) // (256 // _LEVELS))
    stops = np.linspace(0, _LEVELS - 1, len(RAMP))
    palette = np.column_stack([np.interp(range(_LEVELS), stops, channel) for channel in zip(*RAMP, strict=True)])
    levels.putpalette(palette.astype(np.uint8).tobytes(), "RGBA")
    return data_url(levels, "png")
