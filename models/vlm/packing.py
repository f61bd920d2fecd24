"""Packs a picture's captions into one row, so that the picture and the prompt are computed once for all of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_WIDTH_STEP = 4  # fewer shapes, for each of which a CPU's matrix library makes a kernel
_PREFIX, _PADDING = 0, -1


class Packed(NamedTuple):
    """A picture's row is the prefix, and then its captions. Each sees only the prefix and its own earlier tokens."""

    tokens: np.ndarray  # (pictures, width) after the prefix
    positions: np.ndarray  # (pictures, prefix + width) where every caption starts again from the prefix's end
    visible: np.ndarray  # (pictures, prefix + width, prefix + width) whether a place attends to another
    sources: np.ndarray  # (targets,) the place, counted along all the rows, whose state predicts each target
    targets: np.ndarray  # (targets,)


def pack(captions: Sequence[Sequence[Sequence[int]]], prefix: int) -> Packed:
    """`captions` has each picture's captions, as the tokens to predict. `prefix` is the length of what precedes."""
    fullest = max(sum(len(caption) - 1 for caption in row) for row in captions)
    length = prefix + fullest + -fullest % _WIDTH_STEP
    tokens = np.zeros((len(captions), length), np.int64)
    positions = np.tile(np.arange(length), (len(captions), 1))
    segments = np.where(positions < prefix, _PREFIX, _PADDING)
    sources: list[int] = []
    targets: list[int] = []
    for number, row in enumerate(captions):
        start = prefix
        for segment, caption in enumerate(row, 1):
            stop = start + len(caption) - 1  # its last token is predicted, and never read
            tokens[number, start:stop] = caption[:-1]
            positions[number, start:stop] = np.arange(prefix, prefix + stop - start)
            segments[number, start:stop] = segment
            sources += [number * length + place for place in (prefix - 1, *range(start, stop))]
            targets += caption
            start = stop
    same_segment = segments[:, :, None] == segments[:, None, :]
    visible = np.tril(same_segment | (segments[:, None, :] == _PREFIX))
    return Packed(tokens[:, prefix:], positions, visible, np.array(sources), np.array(targets))
