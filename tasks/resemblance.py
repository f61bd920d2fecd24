"""Whether one picture is a copy or a crop of another, from their edges."""

import numpy as np
from PIL import Image

_SIDE, _SMALLEST_CROP, _KEPT_SIDE = 32, 0.55, 96


def resemblance(first: Image.Image, second: Image.Image) -> float:
    """The correlation of their edges, up to 1, where the one fits best inside the other."""
    first, second = (image.reduce(max(1, min(image.size) // _KEPT_SIDE)) for image in (first, second))
    return max(_best_fit(first, second), _best_fit(second, first))


def _best_fit(part: Image.Image, whole: Image.Image) -> float:
    edges = _edges(whole, _SIDE, _SIDE)
    shape = edges.shape[1:]
    spectrum, energy = np.fft.rfft2(edges), np.pad(np.square(edges).sum(0).cumsum(0).cumsum(1), (1, 0))
    best = 0.0
    for size in _sizes(part.width / part.height / (whole.width / whole.height)):
        pattern = _edges(part, *size)
        height, width = pattern.shape[1:]
        products = np.fft.irfft2((spectrum * np.fft.rfft2(pattern, shape).conj()).sum(0), shape)
        rows = energy[height:] - energy[:-height]
        covered = (rows[:, width:] - rows[:, :-width]).clip(0)
        # The 1 keeps two blank patches from matching.
        fits = products[: len(covered), : covered.shape[1]] / (np.sqrt(covered * np.square(pattern).sum()) + 1)
        best = max(best, float(fits.max()))
    return best


def _sizes(aspect: float) -> set[tuple[int, int]]:
    """The sizes that a crop of this relative shape can have, and the whole frame for a squashed copy."""
    longest = range(round(_SMALLEST_CROP * _SIDE), _SIDE + 1)
    sizes = {(round(side * min(1, aspect)), round(side * min(1, 1 / aspect))) for side in longest}
    return {size for size in sizes if min(size) >= _SIDE // 3} | {(_SIDE, _SIDE)}


def _edges(image: Image.Image, width: int, height: int) -> np.ndarray:
    """(6, height - 2, width - 2): each colour's slopes, flattened so that one horizon cannot outweigh the rest."""
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), np.float32).transpose(2, 0, 1)
    slopes = np.concatenate([pixels[:, 2:, 1:-1] - pixels[:, :-2, 1:-1], pixels[:, 1:-1, 2:] - pixels[:, 1:-1, :-2]])
    return slopes / np.sqrt(np.abs(slopes) + 4)
