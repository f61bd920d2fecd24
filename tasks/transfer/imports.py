"""Brings the field's feature files into a store."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...storage import shards
from ...storage.errors import DataError
from ...storage.feature_files import Classes, ImageFeatures, Malformed, read_features
from ...storage.health import Health
from ...storage.keys import fingerprint
from ...storage.snapshots import Table
from ...storage.sources.listing import Reject
from ...storage.store import Store
from ..build.step import Report, no_report

IMPORTED = "imported"
_SHARD_ROWS = 128
_NAMED = 10


@dataclass(frozen=True)
class Imported:
    table: str
    snapshot: int
    images: int
    unknown: list[str]  # ids in the files that the store lacks
    missing: list[str]  # images of the store that the files lack
    rejects: list[Reject]  # malformed rows, which the table's `made_by` keeps for later snapshots' `rejects`


def import_features(
    paths: Sequence[Path],
    store: Store,
    name: str | None = None,
    width: int = 2048,
    allow_missing: bool = False,
    report: Report = no_report,
) -> Imported:
    """Fills `regions`, or with a name `regions_NAME`. It is all or nothing."""
    if name is not None and not re.fullmatch(r"[a-z0-9_]+", name):
        raise DataError(f"{name!r} becomes part of a view's name, so use only a-z, 0-9 and _")
    view = f"regions_{name}" if name else "regions"
    store.snapshot()
    with store.build_lock():
        snapshot = store.snapshot()
        health = Health(store)
        if view in snapshot.tables and snapshot.tables[view].imported:
            raise DataError(
                f"{view} holds imported features already. Import under another --name, "
                f"or delete them first: capmill gc --delete-import {view}"
            )
        images = store.read(snapshot.tables["images"])
        matching = _Matching(images)
        records = matching.records(paths, width)
        written = []
        with _removed_on_failure(store, f"imports/{view}"):
            for batch in itertools.batched(records, _SHARD_ROWS):
                written.append(shards.write_shard(store.root, f"imports/{view}", _rows(batch), IMPORTED))
                report(view, len(matching.found), len(images))
            matching.check(store, allow_missing)
        # What made them is unknown, so they are the same features only if they are the same bytes.
        made_by: dict[str, Any] = {
            "settings": {"extractor": IMPORTED, "files": [path.name for path in paths]},
            "revision": fingerprint([Path(shard.path).stem for shard in written]),
        }
        rejects = [Reject(row.place, "import", row.reason) for row in matching.malformed]
        made_by |= {"rejects": [list(reject) for reject in rejects]} if rejects else {}
        tables = snapshot.tables | {view: Table("regions", tuple(written), made_by, imported=True)}
        if rejects:
            earlier = [Reject(**row) for row in store.read(tables["rejects"]).to_pylist()]
            tables["rejects"] = store.write_table("rejects", shards.from_rows("rejects", sorted(earlier + rejects)))
        published = store.publish(replace(snapshot, tables=tables), snapshot)
        health.remember(shard.path for shard in written)
    return Imported(view, published.number, len(matching.found), matching.unknown, matching.missing(), rejects)


@contextmanager
def _removed_on_failure(store: Store, folder: str) -> Iterator[None]:
    before = set(store.root.names(folder))
    try:
        yield
    except BaseException:
        for file in set(store.root.names(folder)) - before:
            store.root.remove(f"{folder}/{file}")
        raise


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")


def _aliases(images: pa.Table) -> dict[str, list[str]]:
    """Feature files name a Flickr picture by its file name with or without the suffix, or as a number."""
    aliases = defaultdict(list)
    for image_id in images["image_id"].to_pylist():
        last = image_id.rpartition("/")[2]
        for alias in {last, last.rpartition(".")[0], image_id.rpartition(".")[0]} - {""}:
            aliases[alias].append(image_id)
    return aliases | {image_id: [image_id] for image_id in images["image_id"].to_pylist()}


class _Matching:
    """Gives records the ids of a store's images, and keeps count of what is left over on either side."""

    def __init__(self, images: pa.Table) -> None:
        self.aliases = _aliases(images)
        self.wanted = images.filter(pc.field("split") != "unassigned")["image_id"].to_pylist()
        self.found: set[str] = set()
        self.unknown: list[str] = []
        self.malformed: list[Malformed] = []

    def records(self, paths: Sequence[Path], width: int) -> Iterator[ImageFeatures]:
        for path in paths:
            for record in read_features(path, width, self.malformed):
                image_id, *others = self.aliases.get(record.image_id, [None])
                if image_id is None:
                    self.unknown.append(record.image_id)
                elif others:
                    raise DataError(
                        f"{path}: the id {record.image_id} could be {image_id} or {others[0]}. Use whole paths as ids"
                    )
                elif image_id in self.found:
                    raise DataError(f"{path} gives features for {image_id} a second time. Keep one of the two")
                else:
                    self.found.add(image_id)
                    yield replace(record, image_id=image_id)

    def missing(self) -> list[str]:
        return [image_id for image_id in self.wanted if image_id not in self.found]

    def check(self, store: Store, allow_missing: bool) -> None:
        """A malformed row excuses its own image, unless the file was cut short there."""
        if not self.found:
            raise DataError(
                f"None of the files' ids ({listed(self.unknown)}) is an image of {store} ({listed(self.wanted)})"
            )
        rows = [row for row in self.malformed if not row.is_cut_short]
        excused = {image_id for row in rows for image_id in self.aliases.get(row.image_id, ())}
        absent = [image_id for image_id in self.missing() if image_id not in excused]
        if absent and not allow_missing:
            cut = "".join(f" In {row.place}, {row.reason}." for row in self.malformed[-1:])
            raise DataError(
                f"The files have no features for {len(absent):,} images ({listed(absent)}), so nothing was "
                f"imported.{cut} Give all the files in one command, or add --allow-missing"
            )


def _rows(records: Sequence[ImageFeatures]) -> pa.Table:
    def numbers(classes: Classes | None) -> list[str] | None:
        return None if classes is None else list(map(str, classes.ids.tolist()))

    columns = {
        "key": [record.image_id for record in records],
        "boxes": [None if record.boxes is None else record.boxes.tolist() for record in records],
        "labels": [numbers(record.objects) for record in records],
        "scores": [record.objects and record.objects.scores for record in records],
        "attributes": [numbers(record.attributes) for record in records],
        "attribute_scores": [record.attributes and record.attributes.scores for record in records],
        "size": [record.size for record in records],
        "features": [record.features for record in records],
    }
    return shards.to_table("imported_regions", columns)
