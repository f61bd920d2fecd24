"""Writes a store's report. The page is `report/`'s; this gives it what only a model can."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...models.errors import ModelError
from ...report.page import Page, gather
from ...report.runs import Explained, Word
from ...storage import shards
from ...storage.errors import DataError
from ...storage.folder import Folder
from ...storage.runs import Run
from ...storage.snapshots import Snapshot, Table
from ...storage.store import Store
from ..runs.caption import Caption, Captioner
from ..runs.stored import tables_made_by

EXPLAINED = 4
_TAGGING = "pos-"  # by name, so that a store without such a run is reported without torch
SCORE_HEADER = ("run", "split", "decoding", "CIDEr", "95% interval", "caveats")


@dataclass(frozen=True)
class Written:
    path: str
    headline: str
    notes: list[str]  # what the page had to leave out
    scores: list[tuple[Any, ...]]  # under `SCORE_HEADER`


def write_report(
    store: Store, snapshot: Snapshot, output: str | os.PathLike[str], runs: Sequence[str] | None = None
) -> Written:
    target = Folder.at(output)
    if not target.name.lower().endswith((".html", ".htm")):
        raise DataError(f"{output} is not the name of a web page. Name a file that ends in .html")
    page = gather(store, snapshot, runs, partial(_explain, store))
    target.parent.write(target.name, page.html().encode(errors="replace"))
    totals = ", ".join(f"{count:,} {name.removesuffix('s' * (count == 1))}" for name, count in page.totals.items())
    return Written(target.url, f"Snapshot {snapshot.number} of {page.title}: {totals}.", page.notes, _scores(page))


def _scores(page: Page) -> list[tuple[Any, ...]]:
    rows = []
    for each in (each for group in page.groups for each in group.evaluations if "CIDEr" in each.scores):
        value, low, high = each.scores["CIDEr"]
        interval = "" if low is None else f"{low:.4f} to {high:.4f}"
        split = " of ".join(filter(None, (each.details["split"], each.details["other_store"])))
        rows.append((each.details["run"], split, each.decoding, value, interval, " ".join(each.caveats)))
    return rows


def _explain(store: Store, run: Run) -> list[Explained]:
    """A few captions of a model that predicts tags."""
    record = run.record()
    if not record.best or not record.model.startswith(_TAGGING):
        return []
    snapshot = store.snapshot(record.snapshot)
    tables = tables_made_by(record.features, store, snapshot)
    images = _sample(store.read(snapshot.tables["images"]))
    try:
        captions = Captioner(run.name, str(store)).stored(store, tables, images)
    except ModelError as error:
        raise DataError(str(error)) from None
    return [
        Explained(image, snapshot, _words(caption, _boxes(caption, image, store, tables)))
        for image, caption in zip(images.to_pylist(), captions, strict=True)
    ]


def _sample(images: pa.Table) -> pa.Table:
    """Of val, or else of train. Test is not for looking at."""
    val, train = (images.filter(pc.field("split") == split) for split in ("val", "train"))
    return (val if len(val) else train).sort_by("key")[:EXPLAINED]


def _words(caption: Caption, boxes: Sequence[Sequence[float] | None]) -> list[Word]:
    words = caption.caption.split()
    return list(map(Word, words, caption.tags or [], caption.gates or [None] * len(words), boxes))


def _boxes(caption: Caption, image: dict[str, Any], store: Store, tables: dict[str, Table]) -> list[Any]:
    """What each word attended to, whether a region or a patch, in the original's pixels."""
    boxes: list[Any] = caption.boxes or [None] * len(caption.caption.split())
    if not caption.patches:
        return boxes
    clip = tables["clip"]
    side = math.isqrt(shards.read(store.root, clip.shards[0].path, ["patches"])["patches"][0].as_py())
    frame = image["width"], image["height"], clip.made_by["settings"]["resize"]
    patches = (None if patch is None else patch_box(patch, side, *frame) for patch in caption.patches)
    return [box or patch for box, patch in zip(boxes, patches, strict=True)]


def patch_box(patch: int, side: int, width: int, height: int, resize: str) -> list[float]:
    """A patch of a `side` by `side` grid. With `crop`, CLIP saw only the middle square."""
    across, down = (width, height) if resize == "squash" else (min(width, height),) * 2
    row, column = divmod(patch, side)
    left, top = (width - across) / 2 + column * across / side, (height - down) / 2 + row * down / side
    return [left, top, left + across / side, top + down / side]
