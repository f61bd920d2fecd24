"""What is in a snapshot: splits, caption lengths, tags, rejects, and sample pictures with their boxes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..storage import shards
from ..storage.snapshots import Snapshot, Table
from ..storage.store import Store
from .pictures import LARGE, Gallery, Picture

type Rows = list[dict[str, Any]]
type Ask = Callable[..., Rows]  # from SQL over the page's snapshot, and its parameters

SAMPLES, BOXES, LEAST_SCORE = 8, 5, 0.3
_MOST_BARS = 60

_SPLITS = """
SELECT split, count(*) AS images, coalesce(sum(written), 0)::BIGINT AS captions, count(*) - count(written) AS bare
FROM images LEFT JOIN (SELECT image_id, count(*) AS written FROM captions GROUP BY ALL) USING (image_id)
GROUP BY split ORDER BY list_position(['train', 'val', 'test'], split)"""
_LENGTHS = r"""
SELECT CASE WHEN tokens IS NULL THEN len(regexp_split_to_array(trim(raw), '\s+')) ELSE len(tokens) END AS words,
    count(*) AS captions
FROM captions GROUP BY ALL"""
_TAGS = """
SELECT tag, sum(uses) / sum(sum(uses)) OVER () AS share, list(token ORDER BY uses DESC, token)[:5] AS commonest
FROM (SELECT tag, token, count(*) AS uses FROM (SELECT unnest(tags) AS tag, unnest(tokens) AS token FROM captions)
    GROUP BY ALL)
WHERE tag IS NOT NULL GROUP BY tag ORDER BY share DESC, tag"""
_DESCRIPTIONS = "SELECT image_id, caption, model FROM descriptions WHERE list_contains(?::VARCHAR[], image_id)"
_REJECTS = """
SELECT stage, split_part(reason, ':', 1) AS cause, count(*) AS count, sum(count(*)) OVER ()::BIGINT AS total,
    list(item ORDER BY item)[:5] AS examples
FROM rejects GROUP BY stage, cause ORDER BY count DESC, cause LIMIT 20"""


class Box(NamedTuple):
    corners: list[float]
    label: str | None
    score: float | None


class Sample(NamedTuple):
    picture: Picture
    split: str
    caption: str | None
    boxes: list[Box]
    description: dict[str, str] | None  # the `caption` that a `model` wrote


class Lengths(NamedTuple):
    counts: list[int]  # of the captions with each number of words; the last also counts the longer ones
    mean: float
    median: int
    longest: int


@dataclass(frozen=True)
class Dataset:
    splits: Rows
    lengths: Lengths | None
    tags: Rows
    rejects: Rows
    samples: list[Sample]


def describe_dataset(store: Store, snapshot: Snapshot, ask: Ask, gallery: Gallery) -> Dataset:
    chosen = list(_with_boxes(store, snapshot, gallery.images))
    chosen = chosen or [(image, []) for image in gallery.images.sort_by("key")[:SAMPLES].to_pylist()]
    image_ids = [image["image_id"] for image, _ in chosen]
    captions = first_captions(store, snapshot, image_ids)
    described = {row["image_id"]: row for row in ask(_DESCRIPTIONS, [image_ids])}
    samples = [
        Sample(gallery.add(image, LARGE), image["split"], caption, boxes, described.get(image["image_id"]))
        for (image, boxes), caption in zip(chosen, captions, strict=True)
    ]
    return Dataset(ask(_SPLITS), _lengths(ask(_LENGTHS)), ask(_TAGS), ask(_REJECTS), samples)


def first_captions(store: Store, snapshot: Snapshot, image_ids: list[str]) -> list[str | None]:
    captions = store.read(snapshot.tables["captions"], ["image_id", "raw"])
    return shards.lookup(captions, pa.array(image_ids, pa.string()), on="image_id")["raw"].to_pylist()


def _lengths(rows: Rows) -> Lengths | None:
    if not rows:
        return None
    counts = np.bincount([row["words"] for row in rows], [row["captions"] for row in rows]).astype(int)
    median, last = np.searchsorted(counts.cumsum(), np.array([0.5, 0.998]) * counts.sum()).tolist()
    last = min(last + 1, _MOST_BARS, len(counts) - 1)
    mean = float(np.average(np.arange(len(counts)), weights=counts))
    return Lengths([*counts[:last].tolist(), int(counts[last:].sum())], mean, median, len(counts) - 1)


def _with_boxes(store: Store, snapshot: Snapshot, images: pa.Table) -> Iterator[tuple[dict[str, Any], list[Box]]]:
    """Shards are in the order of their pictures' hashes, so their first rows are a fair sample."""
    table, wanted = snapshot.tables.get("regions", Table("regions", ())), SAMPLES
    for shard in table.shards:
        found = shards.read(store.root, shard.path, ["key", "boxes", "labels", "scores"])
        found = found.filter(pc.field("key").isin(images[table.keyed_by]))[:wanted]
        owners = shards.lookup(images, found["key"], on=table.keyed_by)
        yield from zip(owners.to_pylist(), map(_surest, found.to_pylist()), strict=True)
        if not (wanted := wanted - len(found)):
            return


def _surest(regions: dict[str, Any]) -> list[Box]:
    """Imported regions may lack boxes, labels or scores."""
    corners = regions["boxes"] or []
    labels, scores = (regions[name] or [None] * len(corners) for name in ("labels", "scores"))
    boxes = sorted(map(Box, corners, labels, scores), key=lambda box: -(box.score or 0))
    return boxes[:1] + [box for box in boxes[1:BOXES] if box.score is None or box.score >= LEAST_SCORE]
