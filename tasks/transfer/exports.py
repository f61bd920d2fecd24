"""Writes a store's features and captions as the field's files."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...storage import shards
from ...storage.errors import DataError
from ...storage.examples import Examples, table_of
from ...storage.feature_files import CaptionedImage, Classes, ImageFeatures, write_features, write_karpathy
from ...storage.features import TensorReader
from ...storage.snapshots import Table
from ...storage.store import Store


def export_features(store: Store, view: str, destination: Path, kind: str) -> None:
    """`view` is a table of regions, or of CLIP for its grid."""
    snapshot = store.snapshot()
    table = table_of(snapshot, view)
    if table.kind not in ("regions", "clip"):
        raise DataError(f"{view} holds no features to export. Name regions, clip, or one of their feature sets")
    write_features(destination, _records(store, table, store.read(snapshot.tables["images"])), kind)


def _records(store: Store, table: Table, images: pa.Table) -> Iterator[ImageFeatures]:
    """A row group at a time, so that memory does not grow with the store."""
    owners = defaultdict(list)
    for row in images.select(["image_id", "key", "width", "height"]).to_pylist():
        owners[row[table.keyed_by]].append((row["image_id"], row["width"] and (row["width"], row["height"])))
    if not table.imported:
        TensorReader(store, table, "key", list(owners))  # raises unless the table covers every image
    column = "features" if table.kind == "regions" else "grid"
    for shard in table.shards:
        with shards.opened(store.root, shard.path) as file:
            groups = map(file.read_row_group, range(file.num_row_groups))
            for group in groups:
                for row, features in zip(
                    group.drop_columns(column).to_pylist(), shards.tensors(group, column), strict=True
                ):
                    for image_id, size in owners.get(row["key"], ()):
                        boxes = None if row.get("boxes") is None else np.array(row["boxes"], np.float32)
                        classes = (
                            _classes(row, "labels", "scores"),
                            _classes(row, "attributes", "attribute_scores"),
                        )
                        size = tuple(row["size"]) if row.get("size") else size
                        yield ImageFeatures(image_id, features, boxes, size, *(classes if table.imported else ()))


def _classes(row: dict[str, Any], ids: str, scores: str) -> Classes | None:
    if row.get(ids) is None or not all(name.isdecimal() for name in row[ids]):
        return None
    return Classes(np.array(list(map(int, row[ids])), np.int64), np.array(row.get(scores), np.float32))


def export_captions(store: Store, destination: Path) -> None:
    """As Karpathy's JSON, which has no place for unassigned images: toolkits would train on them."""
    snapshot = store.snapshot()
    examples = Examples.read(store, snapshot, ("train", "val", "test"))
    pairs = list(
        zip(
            examples.captions["raw"].to_pylist(),
            examples.column(store, snapshot, "tokens").to_pylist(),
            strict=True,
        )
    )
    images = (
        CaptionedImage(row["image_id"], row["path"] or row["file_name"], row["split"], pairs[start:stop])
        for row, (start, stop) in zip(examples.images.to_pylist(), itertools.pairwise(examples.starts), strict=True)
    )
    write_karpathy(destination, images, "coco" if snapshot.coco else Path(snapshot.source).stem)
