"""The splits that a store has already given to a source's pictures."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from ..errors import DataError
from ..shards import DamagedError
from ..snapshots import Snapshot
from ..store import Store
from .cache import last_images
from .drawing import History
from .listing import Item
from .settings import SourceSettings

_RECENT = 10  # snapshots, besides those of runs, in which a picture that was away for a while is looked for


def history_of(store: Store, items: Mapping[str, Item], keys: Mapping[str, str], settings: SourceSettings) -> History:
    """A picture is known by its bytes, or else by its name. Naming another group column starts afresh."""
    latest = store.latest()
    if latest is None or _drawn_with(latest)["group_column"] != settings.group_column:
        return History()
    splits: dict[str, str] = {}
    for images in _images_tables(store, latest):
        known = _by_every_name(images)
        for image_id in keys.keys() - splits.keys():
            item, key = items[image_id], keys[image_id]
            names = ((image_id, key), key, item.path, (image_id, item.file_name))
            if split := next((known[name] for name in names if name in known), None):
                splits[image_id] = split
        if len(splits) == len(keys):
            break
    return History(splits, {split: _drawn_with(latest)[f"{split}_share"] for split in ("val", "test")})


def names_tars_in_ids(store: Store) -> bool:
    """Stores of format 1 have `00000.tar/a.jpg` for `00000/a.jpg`. Their ids must not change under their runs."""
    latest = store.latest()
    images = next(_images_tables(store, latest), None) if latest else None
    return images is not None and any(".tar/" in image_id.lower() for image_id in images["image_id"].to_pylist())


def _drawn_with(snapshot: Snapshot) -> dict[str, Any]:
    source = snapshot.recipe.get("source", {})
    return {
        name: source.get(name, getattr(SourceSettings, name)) for name in ("val_share", "test_share", "group_column")
    }


def _images_tables(store: Store, latest: Snapshot) -> Iterator[pa.Table]:
    """The newest first, each once."""
    seen = set()
    for snapshot in _snapshots(store, latest):
        table = snapshot.tables["images"]
        if table.shards not in seen:
            seen.add(table.shards)
            try:
                yield store.read(table)
            except DamagedError:
                if (copy := last_images(store, snapshot)) is not None:
                    yield copy


def _snapshots(store: Store, latest: Snapshot) -> Iterator[Snapshot]:
    """Back to the last change of the shares."""
    yield latest
    numbers = set(store.numbers()[-_RECENT:])
    for run in store.runs():
        with suppress(DataError):
            numbers.add(run.record().snapshot)
    for number in sorted(numbers - {latest.number}, reverse=True):
        try:
            snapshot = store.snapshot(number)
        except DataError:
            continue
        if _drawn_with(snapshot) != _drawn_with(latest):
            return
        yield snapshot


def _by_every_name(images: pa.Table) -> dict[Any, str]:
    known: dict[Any, str] = {}
    columns = images.select(["image_id", "file_name", "path", "key", "split"]).to_pydict().values()
    for image_id, file_name, path, key, split in zip(*columns, strict=True):
        known[image_id, key] = known[image_id, file_name] = known[path] = split
        if known.get(key) != "train":
            known[key] = split
    known.pop(None, None)
    return known
