"""The captioned pictures of one split of a snapshot."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .errors import DataError
from .shards import among, lookup
from .snapshots import Snapshot, Table
from .store import Store

_STAGE_OF = {"tokens": "clean", "tags": "tag", "concept_model": "concepts"}


def table_of(snapshot: Snapshot, name: str) -> Table:
    if name not in snapshot.tables:
        stage = _STAGE_OF.get(name, name)
        raise DataError(f"Snapshot {snapshot.number} has no {name}. Run: capmill build --store DIR --stages {stage}")
    return snapshot.tables[name]


@dataclass(frozen=True)
class Examples:
    images: pa.Table  # in the order of their keys, which is a random one that no renaming changes
    captions: pa.Table  # in the order of their images
    starts: np.ndarray  # (images + 1,) where each image's captions start

    @classmethod
    def read(cls, store: Store, snapshot: Snapshot, splits: Sequence[str]) -> "Examples":
        images = store.read(snapshot.tables["images"]).filter(pc.field("split").isin(splits))
        images = images.sort_by([("key", "ascending"), ("image_id", "ascending")])
        return cls.of(images, store.read(snapshot.tables["captions"]))

    @classmethod
    def of(cls, images: pa.Table, captions: pa.Table) -> "Examples":
        """Pictures without a caption are left out."""
        images = images.filter(among("image_id", captions["image_id"]))
        captions = captions.filter(among("image_id", images["image_id"]))
        places = images.select(["image_id"]).append_column("place", pa.array(np.arange(len(images))))
        owners = lookup(places, captions["image_id"], on="image_id")["place"].to_numpy()
        starts = np.concatenate([[0], np.bincount(owners, minlength=len(images)).cumsum()])
        return cls(images, captions.take(np.argsort(owners, kind="stable")), starts)

    def __len__(self) -> int:
        return len(self.images)

    def part(self, start: int, stop: int | None = None) -> "Examples":
        return Examples.of(self.images[start:stop], self.captions)

    @property
    def keys(self) -> list[str]:
        return self.images["key"].to_pylist()

    def references(self) -> list[list[str]]:
        raw = self.captions["raw"].to_pylist()
        return [raw[start:stop] for start, stop in zip(self.starts[:-1], self.starts[1:], strict=True)]

    def column(self, store: Store, snapshot: Snapshot, name: str) -> pa.ListArray:
        """`tokens` or `tags`, for each caption."""
        found = lookup(store.read(table_of(snapshot, name)), self.captions["key"])[name].combine_chunks()
        if found.null_count:
            raise DataError(
                f"{found.null_count:,} captions have no {name}. Build again with --stages {_STAGE_OF[name]}"
            )
        return found
