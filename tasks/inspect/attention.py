"""What a model that predicts tags did at each word of a few captions, for the report."""

import math
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...models.errors import ModelError
from ...report.words import Box, Explained, Word
from ...storage import shards
from ...storage.errors import DataError
from ...storage.runs import Run
from ...storage.snapshots import Table
from ...storage.store import Store
from ..runs.caption import Caption, Captioner
from ..runs.stored import tables_made_by

EXPLAINED = 4
# By name, so that no other run's model is loaded, and a user's own code is never imported.
_TAGGING = ("pos-sat", "pos-dat", "pos-meta")


def explain(store: Store, run: Run) -> list[Explained]:
    record = run.record()
    if not record.best or record.model not in _TAGGING:
        return []
    snapshot = store.snapshot(record.snapshot)
    tables = tables_made_by(record.features, store, snapshot)
    images = _sample(store.read(snapshot.tables["images"]))
    try:
        captions = Captioner(run.name, str(store)).stored(store, tables, images)
    except ModelError as error:
        raise DataError(str(error)) from None
    regions = _region_boxes(store, tables["regions"], images) if "regions" in tables else [None] * len(images)
    return [
        Explained(image, snapshot, *_boxes_and_words(caption, image, boxes, tables))
        for image, caption, boxes in zip(images.to_pylist(), captions, regions, strict=True)
    ]


def _sample(images: pa.Table) -> pa.Table:
    """Of val, or else of train. Test is not for looking at."""
    val, train = (images.filter(pc.field("split") == split) for split in ("val", "train"))
    return (val if len(val) else train).sort_by("key")[:EXPLAINED]


def _region_boxes(store: Store, table: Table, images: pa.Table) -> list[list[Box] | None]:
    """Imported features may have none."""
    return shards.lookup(store.read(table, ["key", "boxes"]), images[table.keyed_by])["boxes"].to_pylist()


def _boxes_and_words(
    caption: Caption, image: dict[str, Any], regions: list[Box] | None, tables: dict[str, Table]
) -> tuple[list[Box], list[Word]]:
    """Attention to the whole picture's embedding has no place to be drawn, and is left out."""
    texts = caption.caption.split()
    boxes: list[Box] = []
    weights: list[list[float]] = [[] for _ in texts]
    for sight, by_word in (caption.attention or {}).items():
        if by_word and sight in ("grid", "patches") and image["width"]:
            resize = tables["clip"].made_by["settings"]["resize"] if sight == "grid" else "squash"
            side = math.isqrt(len(by_word[0]))
            boxes += [patch_box(patch, side, image["width"], image["height"], resize) for patch in range(side * side)]
        elif sight == "regions" and regions:
            boxes += regions
        else:
            continue
        for so_far, more in zip(weights, by_word, strict=True):
            so_far += more
    gates = caption.gates or [None] * len(texts)
    return boxes, list(map(Word, texts, caption.tags or [], gates, weights))


def patch_box(patch: int, side: int, width: int, height: int, resize: str) -> list[float]:
    """A patch of a `side` by `side` grid. With `crop`, the encoder saw only the middle square."""
    across, down = (width, height) if resize == "squash" else (min(width, height),) * 2
    row, column = divmod(patch, side)
    left = (width - across) / 2 + column * across / side
    top = (height - down) / 2 + row * down / side
    return [left, top, left + across / side, top + down / side]
