"""Packs a picture's captions into one row, so that the picture and the prompt are computed once for all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

# Attention's cost grows with the square of a row, so past this many caption tokens a picture starts another.
ROW_TOKENS = 256
_WIDTH_STEP = 4  # fewer shapes, for each of which a CPU's matrix library makes a kernel
_PREFIX, _PADDING = 0, -1


@dataclass(frozen=True)
class Packed:
    """Each row is the prefix, and then captions. A caption sees the prefix and its own earlier tokens only."""

    images: np.ndarray  # (rows,) whose prefix each row starts with
    tokens: np.ndarray  # (rows, width) after the prefix
    positions: np.ndarray  # (rows, prefix + width) where every caption starts again from the prefix's end
    visible: np.ndarray  # (rows, prefix + width, prefix + width) whether a place attends to another
    sources: np.ndarray  # (targets,) the place, counted along all the rows, whose state predicts each target
    targets: np.ndarray  # (targets,)


def pack(captions: Sequence[Sequence[Sequence[int]]], prefix: int) -> Packed:
    """`captions` has each picture's captions, as the tokens to predict. `prefix` is the length of what precedes."""
    rows = [(image, row) for image, own in enumerate(captions) for row in _rows(own)]
    fullest = max(sum(len(caption) - 1 for caption in row) for _, row in rows)
    length = prefix + fullest + -fullest % _WIDTH_STEP
    tokens = np.zeros((len(rows), length), np.int64)
    positions = np.tile(np.arange(length), (len(rows), 1))
    segments = np.where(positions < prefix, _PREFIX, _PADDING)
    sources: list[int] = []
    targets: list[int] = []
    for number, (_, row) in enumerate(rows):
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
    images = np.array([image for image, _ in rows])
    return Packed(images, tokens[:, prefix:], positions, visible, np.array(sources), np.array(targets))


def _rows(captions: Sequence[Sequence[int]]) -> Iterator[list[Sequence[int]]]:
    row: list[Sequence[int]] = []
    for caption in captions:
        if row and sum(map(len, row)) + len(caption) > ROW_TOKENS:
            yield row
            row = []
        row.append(caption)
    yield row
