"""Finds a store's pictures by a text or by an example, over their CLIP embeddings."""

import logging
import os
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...storage.errors import DataError
from ...storage.examples import table_of
from ...storage.features import read_vectors
from ...storage.folder import Folder
from ...storage.images import UnreadableError, load_image, read_image
from ...storage.keys import key_of
from ...storage.shards import among, lookup
from ...storage.snapshots import Snapshot
from ...storage.store import Store
from ..build.step import ComputeSettings
from ..stages.clip import ClipImages

log = logging.getLogger(__name__)


def search(
    store: Store,
    snapshot: Snapshot,
    text: str | None = None,
    image: str | os.PathLike[str] | None = None,
    top: int = 10,
    split: str | None = None,
) -> pa.Table:
    """The nearest pictures, best first. `image` is a file, or the id or file name of one of the store's."""
    if bool(text and text.strip()) == (image is not None):
        raise DataError('Search by a text or by a picture, one of the two: "a dog in the snow", or --image FILE')
    if top < 1:
        raise DataError(f"top is {top}. Ask for 1 or more")
    images, embeddings = embedded_images(store, snapshot)
    wanted = np.full(len(images), True) if split is None else images["split"].to_numpy() == split
    if not wanted.any():
        raise DataError(f"{store} has no {split} images. Its splits: {', '.join(images['split'].unique().to_pylist())}")
    step = ClipImages.that_made(snapshot.tables["clip"].made_by)
    if image is None:
        if step.cuts([str(text)])[0]:
            log.warning(
                f"CLIP reads only the first {step.tokenizer.length} tokens of the text, and the rest is left out"
            )
        target = step.embed_texts([str(text)], ComputeSettings())[0]
    else:
        target = _example(os.fspath(image), images, embeddings, step)
    cosines = embeddings @ target
    best = np.flatnonzero(wanted)[np.argsort(-cosines[wanted], kind="stable")[:top]]
    found = images.take(best)
    captions = lookup(store.read(snapshot.tables["captions"], ["image_id", "raw"]), found["image_id"], on="image_id")
    columns = {name: found[name] for name in ("image_id", "file_name", "split")}
    return pa.table(columns | {"score": cosines[best].astype(float), "caption": captions["raw"]})


def embedded_images(store: Store, snapshot: Snapshot) -> tuple[pa.Table, np.ndarray]:
    """The rows of `images` that have an embedding, and those embeddings."""
    clip, everything = table_of(snapshot, "clip"), store.read(snapshot.tables["images"])
    images = everything.filter(among("key", store.read(clip, ["key"])["key"]))
    if not len(images):
        raise DataError(f"No image of {store} has an embedding. Run: capmill build --store DIR --stages clip")
    if missing := len(everything) - len(images):
        log.warning(f"{missing:,} images have no embedding, and are left out. To add them, build with --stages clip")
    return images, read_vectors(store, clip, "embedding", images["key"].to_pylist())


def _example(name: str, images: pa.Table, embeddings: np.ndarray, step: ClipImages) -> np.ndarray:
    """No model is loaded for a picture that the store has."""
    if not os.path.isfile(name):  # noqa: PTH113 (Path raises for a name that is too long)
        for column in ("image_id", "file_name"):
            if (place := images[column].index(name).as_py()) >= 0:
                return embeddings[place]
        raise DataError(f"{name} is not a file, nor the image_id or file_name of one of the store's images")
    try:
        content = read_image(Folder(""), str(Path(name).absolute()))
        if (place := images["key"].index(key_of(content)).as_py()) >= 0:
            return embeddings[place]
        picture = load_image(content)
    except UnreadableError as error:
        raise DataError(f"{name} cannot be searched by: {error}") from None
    return step.load(ComputeSettings())(iter([picture]))["embedding"][0]
