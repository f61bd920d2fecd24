"""Brings the field's feature files into a store."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from ...storage import shards
from ...storage.errors import DataError
from ...storage.feature_files import Classes, ImageFeatures, read_features
from ...storage.health import Health
from ...storage.keys import fingerprint
from ...storage.snapshots import Table
from ...storage.store import Store
from ..build.step import Report, no_report

IMPORTED = "imported"
_SHARD_ROWS, _NAMED = 128, 10


@dataclass(frozen=True)
class Imported:
    table: str
    snapshot: int
    images: int
    unknown: list[str]  # ids in the files that the store lacks
    missing: list[str]  # images of the store that the files lack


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
        snapshot, health = store.snapshot(), Health(store)
        if view in snapshot.tables and snapshot.tables[view].imported:
            raise DataError(
                f"{view} holds imported features already. Import under another --name, "
                f"or delete them first: capmill gc --delete-import {view}"
            )
        images, before = store.read(snapshot.tables["images"]), set(store.root.names(f"imports/{view}"))
        found: set[str] = set()
        unknown: list[str] = []
        records = _matched(paths, width, _aliases(images), found, unknown)
        try:
            written = []
            while batch := list(itertools.islice(records, _SHARD_ROWS)):
                written.append(shards.write_shard(store.root, f"imports/{view}", _rows(batch), IMPORTED))
                report(view, len(found), len(images))
            pairs = zip(*images.select(["image_id", "split"]).to_pydict().values(), strict=True)
            missing = [image_id for image_id, split in pairs if image_id not in found and split != "unassigned"]
            if not found:
                raise DataError(
                    f"None of the files' ids ({listed(unknown)}) is an image of {store} ({listed(missing)})"
                )
            if missing and not allow_missing:
                raise DataError(
                    f"The files have no features for {len(missing):,} images ({listed(missing)}), so nothing was "
                    "imported. Give all the files in one command, or add --allow-missing"
                )
        except BaseException:
            for file in set(store.root.names(f"imports/{view}")) - before:
                store.root.remove(f"imports/{view}/{file}")
            raise
        # What made them is unknown, so they are the same features only if they are the same bytes.
        revision = fingerprint([Path(shard.path).stem for shard in written])
        made_by = {
            "settings": {"extractor": IMPORTED, "files": [path.name for path in paths]},
            "revision": revision,
        }
        tables = snapshot.tables | {view: Table("regions", tuple(written), made_by, imported=True)}
        published = store.publish(replace(snapshot, tables=tables), snapshot)
        health.remember(shard.path for shard in written)
    return Imported(view, published.number, len(found), unknown, missing)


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


def _matched(
    paths: Sequence[Path], width: int, aliases: dict[str, list[str]], found: set[str], unknown: list[str]
) -> Iterator[ImageFeatures]:
    for path in paths:
        for record in read_features(path, width):
            image_id, *others = aliases.get(record.image_id, [None])
            if image_id is None:
                unknown.append(record.image_id)
            elif others:
                raise DataError(
                    f"{path}: the id {record.image_id} could be {image_id} or {others[0]}. Use whole paths as ids"
                )
            elif image_id in found:
                raise DataError(f"{path} gives features for {image_id} a second time. Keep one of the two")
            else:
                found.add(image_id)
                yield replace(record, image_id=image_id)


def _rows(records: list[ImageFeatures]) -> pa.Table:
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
