"""A picture's sketch: 32 numbers that survive saving it again or resizing it, and cannot be turned back into it."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from ...storage import shards
from ...storage.errors import DataError
from ...storage.folder import Folder, UnreachableError
from ...storage.images import UnreadableError, load_image, read_image
from ...storage.keys import key_of
from .stored import Split

WIDTH = 32
_SIDE = 16
_CACHE = "cache/sketches.parquet"
# A copy is within this share of the picture's contrast from its original. Different photographs were beyond 0.25.
_NEAR = 0.12
# Drawings on one background can be nearer than that. So with no other evidence, a copy must be this near,
_ALMOST_EQUAL = 0.04
# and this much nearer than the fifth nearest, which pictures that all look alike are not.
_CLEARLY, _RIVAL = 0.3, 4
_BLOCK = 64
_THREADS = 4


def sketch(picture: Image.Image) -> np.ndarray:
    """A fixed random projection of a thumbnail."""
    pixels = np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=8), np.float32).ravel()
    return (pixels - pixels.mean()) @ _projection()


@cache
def _projection() -> np.ndarray:
    """From a hash, since runs keep their sketches, and a library's random numbers may change."""
    values = 3 * _SIDE * _SIDE
    bits = np.unpackbits(np.frombuffer(hashlib.shake_256(b"capmill sketch").digest(values * WIDTH // 8), np.uint8))
    return np.where(bits, 1, -1).reshape(values, WIDTH).astype(np.float32) / values


def sketches_of(split: Split) -> pa.ChunkedArray:
    """For each picture its sketch, or null if its file is gone or has changed. The store remembers them."""
    root, images = split.store.root, split.examples.images
    known = shards.from_rows("sketches", [])
    with suppress(shards.DamagedError):
        known = shards.read(root, _CACHE)
    new = images.filter(~shards.among("key", known["key"])).select(["key", "path"]).to_pylist()
    made = {}
    with suppress(UnreachableError, DataError), ThreadPoolExecutor(_THREADS) as pool:  # training needs no source
        sketched = pool.map(partial(_of_file, Folder(split.snapshot.images_root)), new)
        made = {image["key"]: found for image, found in zip(new, sketched, strict=True) if found}
    if made:
        known = pa.concat_tables([known, shards.from_rows("sketches", list(made.items()))])
        with suppress(DataError, UnreachableError):  # the store may be read-only
            root.write(_CACHE, shards.encode(known))
    return shards.lookup(known, images["key"])["sketch"]


def _of_file(folder: Folder, image: dict[str, str]) -> list[float] | None:
    with suppress(UnreadableError):
        if image["path"] and key_of(content := read_image(folder, image["path"])) == image["key"]:
            return sketch(load_image(content)).tolist()
    return None


class Match(NamedTuple):
    place: int  # among the sketches
    original: int
    is_sure: bool  # with no other evidence


def matches(sketches: np.ndarray, originals: np.ndarray) -> Iterator[Match]:
    """Each sketch and original that are near enough to be one picture."""
    if not len(originals):
        return
    originals = originals.astype(np.float64)
    distinct = np.unique(originals, axis=0, return_index=True)[1]
    for start in range(0, len(sketches), _BLOCK):
        block = sketches[start : start + _BLOCK].astype(np.float64)
        squares = np.square(block).sum(1, keepdims=True)
        distances = np.sqrt(np.maximum(squares - 2 * block @ originals.T + np.square(originals).sum(1), 0))
        contrast = np.sqrt(squares)
        sure = distances < _ALMOST_EQUAL * contrast
        if len(distinct) > _RIVAL:
            sure &= distances < _CLEARLY * np.partition(distances[:, distinct], _RIVAL, axis=1)[:, [_RIVAL]]
        for row, original in np.argwhere(distances < _NEAR * contrast).tolist():
            yield Match(start + row, original, bool(sure[row, original]))
