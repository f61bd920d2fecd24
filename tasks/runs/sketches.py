"""A picture's sketch: 32 numbers that survive saving it again or resizing it, and cannot be turned back into it."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial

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
# A copy is this near to its original, as a share of the picture's own contrast,
_NEAR = 0.12
# and this much nearer to it than to the rival, so that pictures which all look alike are not taken for copies.
_CLEARLY, _RIVAL = 0.3, 4
_BLOCK = 256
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


def has_copy(sketches: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """For each sketch, whether its picture is a copy of one of the originals."""
    found = np.zeros(len(sketches), bool)
    originals = np.unique(originals, axis=0).astype(np.float64)
    for start in range(0, len(sketches) if len(originals) else 0, _BLOCK):
        block = sketches[start : start + _BLOCK].astype(np.float64)
        contrast = np.square(block).sum(1)
        distances = contrast[:, None] - 2 * block @ originals.T + np.square(originals).sum(1)  # all are squared
        nearest = distances.min(1)
        rival = np.partition(distances, _RIVAL, axis=1)[:, _RIVAL] if len(originals) > _RIVAL else np.inf
        found[start : start + _BLOCK] = (nearest < _NEAR**2 * contrast) & (nearest < _CLEARLY**2 * rival)
    return found
