"""Ingest: a source becomes the `images` and `captions` tables, and what is unusable becomes `rejects`."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from ...storage import shards
from ...storage.folder import Folder
from ...storage.images import UnreadableError, measure_image, read_image
from ...storage.keys import key_of
from ...storage.sources import read_source, splits
from ...storage.sources.files import Files
from ...storage.sources.listing import Listing, Reject, SourceSettings, ingest_reject
from ...storage.store import Store
from ..build.dataset import Dataset
from ..build.graph import Node
from ..build.jobs import Workers, in_batches
from ..build.shrink import check_shrink

if TYPE_CHECKING:
    from ..build.build import Build
    from ..build.draft import Draft

MAX_CAPTION_CHARACTERS = 10_000
_FILE_CACHE = "cache/files.parquet"
_WORD, _SURROGATE = re.compile(r"[^\W_]"), re.compile("[\ud800-\udfff]")


class _File(NamedTuple):
    path: str | None
    stamp: str
    key: str
    width: int | None
    height: int | None


class Ingest(Node):
    name = "ingest"
    reads = ()
    fills = ("images", "captions")

    def run(self, build: "Build", draft: "Draft", workers: Workers) -> None:
        """Also makes every check that can stop the build, so that none comes after hours of work."""
        request = build.request
        dataset = ingest(request.source, request.recipe.source, build.store, save_cache=not request.dry_run)
        dataset.check_rejects(request.recipe.source.max_rejected)
        check_shrink(build, dataset)
        for node in build.graph:
            node.check(build, dataset)
        draft.ingested = dataset


def ingest(location: Folder, settings: SourceSettings, store: Store, save_cache: bool = True) -> Dataset:
    source = read_source(location, settings, skip=store.root)
    listing = source.listing
    if settings.captions_only:
        files = {name: _File(None, "", key_of(f"no picture {name}"), None, None) for name in sorted(listing.items)}
        lost = []
    else:
        files, lost = _find_pictures(listing, source.pictures, store, save_cache)
    splits.complete(listing, {image_id: file.key for image_id, file in files.items()}, settings)
    rows = [
        (image_id, (item := listing.items[image_id]).file_name, item.split, f.width, f.height, f.path, f.key)
        for image_id, f in files.items()
    ]
    captions = pa.concat_tables([_captions(listing, ids) for ids in in_batches(list(files), 20_000) or [[]]])
    images = shards.from_rows("images", rows)
    return Dataset(images, captions, listing.rejects, source.pictures.root, listing.notes, listing.coco, lost)


def _find_pictures(
    listing: Listing, pictures: Files, store: Store, save_cache: bool
) -> tuple[dict[str, _File], list[Reject]]:
    files, (paths, lost) = {}, _locate(listing, pictures)
    examined = _examine(pictures, set(paths.values()), store, save_cache)
    for image_id in sorted(paths):
        if isinstance(file := examined[paths[image_id]], _File):
            files[image_id] = file
        else:
            lost.append(ingest_reject(listing.items[image_id].file_name, file))
    return files, lost


def _locate(listing: Listing, pictures: Files) -> tuple[dict[str, str], list[Reject]]:
    """Each picture's path. Two spellings of one file's name become one picture."""
    paths, owners, lost = {}, {}, []
    for image_id, item in listing.items.items():
        try:
            path = item.path or pictures.find(item.file_name, item.folder, item.confined)
            if _SURROGATE.search(image_id + path):
                raise UnreadableError("the name is not valid Unicode")
        except UnreadableError as error:
            lost.append(ingest_reject(item.file_name, str(error)))
            continue
        if (owner := owners.setdefault(path, item)).file_name == item.file_name:
            paths[image_id] = path
        else:
            owner.agree(item, path)
    if listing.lists_every_picture and (unnamed := [path for path in pictures.pictures if path not in owners]):
        listing.notes.append(f"Pictures that no row names were left out: {len(unnamed):,}, as {unnamed[0]!r}.")
    return paths, lost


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


def _examine(pictures: Files, paths: set[str], store: Store, save_cache: bool) -> dict[str, _File | str]:
    """Each file's key and size, or why it is unusable. Only files that were touched are read."""
    cached: dict[str, _File] = {}
    with suppress(shards.DamagedError):
        columns = shards.read(store.root, _FILE_CACHE).to_pydict().values()
        cached = {row[0]: _File(*row) for row in zip(*columns, strict=True)}

    def examine(path: str) -> _File | str:
        try:
            content = read_image(pictures.root, path)
            return _File(path, pictures.stats[path].stamp, key_of(content), *measure_image(content))
        except UnreadableError as error:
            return str(error)

    found: dict[str, _File | str] = {
        path: file for path in paths if (file := cached.get(path)) and file.stamp == pictures.stats[path].stamp
    }
    touched = sorted(paths - found.keys())
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1) if pictures.root.local else 16) as pool:
        for examined in pool.map(lambda batch: {path: examine(path) for path in batch}, in_batches(touched, 32)):
            found |= examined
    usable = {path: file for path, file in found.items() if isinstance(file, _File)}
    if save_cache and not usable.items() <= cached.items():
        store.root.write(_FILE_CACHE, shards.encode(shards.from_rows("files", list(usable.values()))))
    return found
