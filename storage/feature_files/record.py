"""One image's regions, as every feature file is read into and written from."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from ..sources.files import coco_id

WIDTH = 2048


class Classes(NamedTuple):
    """The files hold class numbers, never names."""

    ids: np.ndarray  # (regions,) int64
    scores: np.ndarray  # (regions,) float32


@dataclass(frozen=True)
class ImageFeatures:
    """What a format does not hold is None."""

    image_id: str
    features: np.ndarray  # (regions, width) float16
    boxes: np.ndarray | None = None  # (regions, 4) float32: x1, y1, x2, y2
    size: tuple[int, int] | None = None  # width, height
    objects: Classes | None = None
    attributes: Classes | None = None


class Malformed(NamedTuple):
    """A row that could not be read, in a file whose other rows can."""

    image_id: str
    place: str
    reason: str
    is_cut_short: bool  # the file ends in the middle of it, as an unfinished download does


def image_id(name: str) -> str:
    """COCO's integer for its padded 2014 and 2017 names. Any other name stands as it is."""
    return coco_id(name) or name


def checked_features(values: np.ndarray, width: int) -> np.ndarray:
    """As (regions, width) float16. A (rows, columns, width) grid counts as one region a cell."""
    if values.dtype.kind != "f" or values.ndim not in (2, 3) or values.size == 0:
        raise ValueError(f"its features are {values.dtype} {values.shape}, not floats of (regions, {width})")
    if values.shape[-1] != width:
        raise ValueError(f"its features are {values.shape[-1]} wide, not {width}")
    with np.errstate(over="ignore"):
        features = values.astype(np.float16).reshape(-1, width)
    # An exponent of all ones is infinity or NaN. NumPy's own test is several times slower on float16.
    if (features.view(np.uint16) & 0x7FFF).max() >= 0x7C00:
        raise ValueError("its features hold NaN, infinity or a value beyond float16's 65,504")
    return features


def checked_boxes(values: np.ndarray, regions: int) -> np.ndarray:
    if values.shape != (regions, 4):
        raise ValueError(f"its boxes are {values.shape}, for {regions} regions")
    if not np.isfinite(values).all():
        raise ValueError("its boxes hold NaN or infinity")
    return values.astype(np.float32)


def damaged(place: str, cause: Exception) -> DataError:
    return DataError(f"{place}: {cause}. Check that these are the right features, or download them again")
