"""What a store remembers of its source, so that a build reads only what has changed. Any of it may be deleted."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import PIL
import pyarrow as pa
import pyarrow.parquet as pq

from .. import shards
from ..images import Examined
from ..keys import fingerprint, key_of
from ..snapshots import Snapshot
from ..store import Store
from .listing import Reject
from .settings import SourceSettings
from .source import Source

_FILES = "cache/files.parquet"
_ARCHIVES = "cache/archives.json"
_LAST = "cache/ingest.json"
_TABLES = ("images", "captions")
# What a missing, damaged or differently laid out file raises. An outage is none of these.
_UNUSABLE = (FileNotFoundError, ValueError, KeyError, TypeError, shards.DamagedError)


class Ingested(NamedTuple):
    images: pa.Table
    captions: pa.Table
    rejects: list[Reject]
    lost_images: list[Reject]
    notes: list[str]
    coco: bool


@cache
def reader_version() -> str:
    """The hash of the code that reads sources, so that no change to it can be forgotten."""
    here = Path(__file__).parent
    code = [*sorted(here.glob("*.py")), here.parent / "images.py", here.parent / "parquet_pictures.py"]
    return key_of(b"".join(path.read_bytes() for path in code) + PIL.__version__.encode())


def state_of(source: Source, settings: SourceSettings) -> str:
    """Changes with any file's stamp, any setting, and the readers."""
    folders = [source.files] if source.pictures is source.files else [source.files, source.pictures]
    stamps = [[files.root.url, *sorted(files.stats.items())] for files in folders]
    return fingerprint([reader_version(), asdict(settings), source.caption_file, source.split_lists, stamps])


def recall_ingested(store: Store, state: str) -> Ingested | None:
    """The last result, if the source is as it was, and the store has since published that or nothing."""
    latest = _images_key(store.latest())
    with suppress(*_UNUSABLE):
        last = json.loads(store.root.read(_LAST))
        if last["state"] == state and latest in (last["after"], last["images"]):
            images, captions = (_table(store, name, last[name]) for name in _TABLES)
            rejects, lost = ([Reject(*row) for row in last[name]] for name in ("rejects", "lost_images"))
            return Ingested(images, captions, rejects, lost, last["notes"], last["coco"])
    return None


def remember_ingested(store: Store, state: str, ingested: Ingested) -> None:
    last = ingested._asdict() | {"state": state, "after": _images_key(store.latest())}
    for name in _TABLES:
        content = shards.encode(last[name].combine_chunks())
        store.root.write(f"cache/{name}.parquet", content)
        last[name] = key_of(content)
    store.root.write(_LAST, json.dumps(last).encode())


def last_images(store: Store, snapshot: Snapshot) -> pa.Table | None:
    """A copy of the snapshot's `images`, for when that is damaged."""
    with suppress(*_UNUSABLE):
        return _table(store, "images", _images_key(snapshot))
    return None


def recall_files(store: Store) -> dict[str, tuple[str, Examined]]:
    """By path: each usable picture's stamp, and what was found in it."""
    with suppress(*_UNUSABLE):
        columns = shards.read(store.root, _FILES).to_pydict().values()
        return {path: (stamp, Examined(*found)) for path, stamp, *found in zip(*columns, strict=True)}
    return {}


def remember_files(store: Store, files: Mapping[str, tuple[str, Examined]]) -> None:
    rows = [(path, stamp, *examined) for path, (stamp, examined) in files.items()]
    store.root.write(_FILES, shards.encode(shards.from_rows("files", rows)))


def recall_archives(store: Store) -> dict[str, Any]:
    with suppress(*_UNUSABLE):
        key, content = store.root.read(_ARCHIVES).split(b"\n", 1)
        if json.loads(key) == [reader_version(), key_of(content)]:
            return json.loads(content)
    return {}


def remember_archives(store: Store, learnt: Mapping[str, Any]) -> None:
    content = json.dumps(learnt).encode()
    store.root.write(_ARCHIVES, json.dumps([reader_version(), key_of(content)]).encode() + b"\n" + content)


def _images_key(snapshot: Snapshot | None) -> str | None:
    """A shard is named by the hash of its bytes."""
    return Path(snapshot.tables["images"].shards[0].path).stem if snapshot else None


def _table(store: Store, name: str, key: str | None) -> pa.Table:
    content = store.root.read(f"cache/{name}.parquet")
    if key_of(content) != key:
        raise ValueError("it is of another build")
    return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False).replace_schema_metadata()
