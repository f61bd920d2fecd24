"""Whether one picture is a copy or a crop of another, from their edges."""

import numpy as np
from numpy import fft
from PIL import Image

_SIDE = 32
_SMALLEST_CROP = 0.55
_KEPT_SIDE = 96


def resemblance(first: Image.Image, second: Image.Image) -> float:
    """The correlation of their edges, up to 1, where the one fits best inside the other."""
    first, second = (image.reduce(max(1, min(image.size) // _KEPT_SIDE)) for image in (first, second))
    return max(_best_fit(first, second), _best_fit(second, first))


def _best_fit(part: Image.Image, whole: Image.Image) -> float:
    sizes = list(_sizes(part.width / part.height / (whole.width / whole.height)))
    (edges,) = _edges(whole, [(_SIDE, _SIDE)])
    patterns = _edges(part, sizes)
    products = fft.irfft2((fft.rfft2(edges) * fft.rfft2(patterns).conj()).sum(1))
    energy = np.pad(np.square(edges).sum(0).cumsum(0).cumsum(1), (1, 0))  # a summed-area table
    best = 0.0
    for (width, height), product, own in zip(sizes, products, np.square(patterns).sum((1, 2, 3)), strict=True):
        rows = energy[height - 2 :] - energy[: 2 - height]
        covered = np.maximum(rows[:, width - 2 :] - rows[:, : 2 - width], 0)
        # The 1 keeps two blank patches from matching.
        fits = product[: len(covered), : covered.shape[1]] / (np.sqrt(covered * own) + 1)
        best = max(best, float(fits.max()))
    return best


def _sizes(aspect: float) -> set[tuple[int, int]]:
    """The sizes that a crop of this relative shape can have, and the whole frame for a squashed copy."""
    longest = range(round(_SMALLEST_CROP * _SIDE), _SIDE + 1)
    sizes = {(round(side * min(1, aspect)), round(side * min(1, 1 / aspect))) for side in longest}
    return {size for size in sizes if min(size) >= _SIDE // 3} | {(_SIDE, _SIDE)}


def _edges(image: Image.Image, sizes: list[tuple[int, int]]) -> np.ndarray:
    """Each colour's slopes at each size, padded with zeros, and flattened so that no horizon outweighs the rest."""
    slopes = np.zeros((len(sizes), 6, _SIDE - 2, _SIDE - 2), np.float32)
    for (width, height), place in zip(sizes, slopes, strict=True):
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), np.float32).transpose(2, 0, 1)
        place[:3, : height - 2, : width - 2] = pixels[:, 2:, 1:-1] - pixels[:, :-2, 1:-1]
        place[3:, : height - 2, : width - 2] = pixels[:, 1:-1, 2:] - pixels[:, 1:-1, :-2]
    return slopes / np.sqrt(np.abs(slopes) + 4)
