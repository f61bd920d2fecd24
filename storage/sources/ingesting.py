"""From a source to the `images` and `captions` tables: read, find the pictures, examine them, and settle the splits."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain

import pyarrow as pa

from .. import shards
from ..errors import DataError
from ..images import Examined, UnreadableError, examine, read_image
from ..keys import key_of
from ..store import Store
from . import cache
from .drawing import draw_splits
from .files import Files
from .finder import locate
from .formats import read_listing
from .history import history_of, names_tars_in_ids
from .listing import Item, Listing, Reject, ingest_reject
from .samples import join_repeats
from .settings import SourceSettings
from .source import Source
from .splits import declare_splits

MAX_CAPTION_CHARACTERS = 10_000
_BATCH_IMAGES = 20_000
_FILES_A_TASK = 32
_WORD = re.compile(r"[^\W_]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_source(source: Source, settings: SourceSettings, store: Store, save_cache: bool) -> cache.Ingested:
    listing = _listing(source, settings, store, save_cache)
    if settings.captions_only:
        for image_id, item in listing.items.items():
            if not item.sample or not isinstance(item.examined, Examined):
                item.examined = Examined(key_of(f"no picture {image_id}".encode(errors="replace")), None, None)
            item.path = None
    else:
        locate(listing, source.pictures, source.files.root)
        _examine_files(listing, source.pictures, store, save_cache)
    declare_splits(listing, source.files, source.split_lists)
    keys, lost = _usable(listing)
    join_repeats(listing, keys)
    splits = draw_splits(listing, keys, history_of(store, listing.items, keys, settings), settings)
    listing.note_counts()
    images = shards.from_rows(
        "images", [_row(image_id, listing.items[image_id], splits[image_id]) for image_id in keys]
    )
    image_ids = list(keys)
    starts = range(0, len(keys) or 1, _BATCH_IMAGES)
    captions = pa.concat_tables([_captions(listing, image_ids[start : start + _BATCH_IMAGES]) for start in starts])
    notes = [note.encode(errors="backslashreplace").decode() for note in listing.notes]
    return cache.Ingested(images, captions, listing.rejects, lost, notes, listing.coco)


def _listing(source: Source, settings: SourceSettings, store: Store, save_cache: bool) -> Listing:
    files = source.files
    files.remembered = cache.recall_archives(store)
    try:
        listing = read_listing(files, source.caption_file, settings)
    except BaseException:
        files.learnt = files.remembered | files.learnt  # so that one bad tar does not cost the reading of the rest
        raise
    finally:
        if save_cache and files.learnt.keys() != files.remembered.keys():
            cache.remember_archives(store, files.learnt)
    paths = [item.path for item in listing.items.values() if item.path]
    if paths and source.pictures is not files:
        raise DataError(f"{files.root} holds its own pictures, and no file that names others. Unset source.images")
    if paths and ".tar/" in paths[0].lower() and names_tars_in_ids(store):
        listing.items = {_id_with_tar(image_id, item): item for image_id, item in listing.items.items()}
    return listing


def _id_with_tar(image_id: str, item: Item) -> str:
    return image_id if image_id.isdecimal() else (item.path or "").rpartition("@")[0]


def _examine_files(listing: Listing, pictures: Files, store: Store, save_cache: bool) -> None:
    """Only files that were touched are read."""

    def read(paths: Sequence[str]) -> list[Examined | str]:
        return [_examine_file(pictures, path) for path in paths]

    waiting = [item for item in listing.items.values() if item.examined is None]
    stamps = {item.path: pictures.stats[item.path].stamp for item in waiting if item.path}
    before = cache.recall_files(store)
    found: dict[str, Examined | str] = {
        path: examined for path, (stamp, examined) in before.items() if stamps.get(path) == stamp
    }
    touched = sorted(stamps.keys() - found.keys())
    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1) if pictures.root.local else 16)
    try:
        examined = chain.from_iterable(pool.map(read, batched(touched, _FILES_A_TASK)))
        found.update(zip(touched, pictures.counted("pictures", examined, len(touched)), strict=True))
    finally:
        pool.shutdown(cancel_futures=True)  # an outage stops the build now, and not after every file has met it
    for item in waiting:
        item.examined = found[item.path or ""]
    usable = {path: (stamps[path], examined) for path, examined in found.items() if isinstance(examined, Examined)}
    if save_cache and not usable.items() <= before.items():
        cache.remember_files(store, usable)


def _examine_file(pictures: Files, path: str) -> Examined | str:
    if _SURROGATE.search(path):
        return "the name is not valid Unicode"
    try:
        return examine(read_image(pictures.root, path))
    except UnreadableError as error:
        return str(error)


def _usable(listing: Listing) -> tuple[dict[str, str], list[Reject]]:
    """The key of each usable picture, in the order of their ids, and the rejects of the others."""
    keys, lost = {}, []
    for image_id, item in sorted(listing.items.items()):
        if _SURROGATE.search(image_id + item.file_name):
            lost.append(ingest_reject(item.file_name, "the name is not valid Unicode"))
        elif isinstance(item.examined, Examined):
            keys[image_id] = item.examined.key
        else:
            lost.append(ingest_reject(item.file_name, str(item.examined)))
    return keys, lost


def _row(image_id: str, item: Item, split: str) -> tuple[object, ...]:
    assert isinstance(item.examined, Examined)
    key, width, height = item.examined
    return image_id, item.file_name, split, width, height, item.path, key


def _captions(listing: Listing, image_ids: Sequence[str]) -> pa.Table:
    rows = []
    for image_id in image_ids:
        for number, raw in enumerate(listing.items[image_id].captions):
            caption_id = f"{image_id}#{number}"
            if len(raw) > MAX_CAPTION_CHARACTERS:
                listing.reject(caption_id, f"the caption is longer than {MAX_CAPTION_CHARACTERS:,} characters")
            elif not _WORD.search(raw):
                listing.reject(caption_id, "the caption has no words")
            elif not raw.isascii() and _SURROGATE.search(raw):
                listing.reject(caption_id, "the caption holds half of a Unicode character")
            else:
                rows.append((image_id, caption_id, raw, key_of(raw)))
    return shards.from_rows("captions", rows)
