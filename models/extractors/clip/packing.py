"""Lays many short texts out in a few full rows, so that a causal transformer computes no padding.

Under a causal mask a token's state depends only on the tokens up to it. So texts of one row that begin alike share
the places of their beginning, and a mask lets each token see its own text alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Packed(NamedTuple):
    tokens: np.ndarray  # (rows, places)
    positions: np.ndarray  # (rows, places): of each token in its text
    sees: np.ndarray  # (rows, places, places): whether a place attends to another
    ends: np.ndarray  # (texts,): the place of each text's last token, counted through all the rows


def pack(texts: Sequence[list[int]], places: int) -> Packed:
    """No text may have more tokens than a row has places."""
    paths: dict[int, tuple[int, list[int]]] = {}  # each text's row, and its tokens' places there
    row = used = 0
    previous: list[int] = []
    path: list[int] = []
    for index in sorted(range(len(texts)), key=texts.__getitem__):
        text = texts[index]
        shared = _shared_length(previous, text)
        if used + len(text) - shared > places:
            row += 1
            used = shared = 0
        added = len(text) - shared
        path = [*path[:shared], *range(used, used + added)]
        paths[index] = (row, path)
        used += added
        previous = text

    tokens = np.zeros((row + 1, places), np.int64)
    positions = np.zeros_like(tokens)
    sees = np.tile(np.eye(places, dtype=bool), (row + 1, 1, 1))  # an empty place must attend to something
    ends = np.zeros(len(texts), np.int64)
    for index, (row, path) in paths.items():
        tokens[row, path] = texts[index]
        positions[row, path] = range(len(path))
        sees[row][np.ix_(path, path)] = np.tri(len(path), dtype=bool)
        ends[index] = row * places + path[-1]
    return Packed(tokens, positions, sees, ends)


def _shared_length(one: list[int], other: list[int]) -> int:
    differences = (place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))
