"""The pictures that a run trained on, and how they are recognised in other data."""

from collections import Counter
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...storage.examples import Examples
from ...storage.keys import key_of
from ...storage.schemas import SCHEMAS
from ...storage.shards import to_table, vectors
from .sketches import has_copy, sketches_of
from .stored import Split, StoredRun


class Recognised(NamedTuple):
    """A flag for each picture."""

    trained: np.ndarray
    doubtful: np.ndarray  # it has a trained picture's name, and nothing else about them can be compared


def marks_of(split: Split) -> pa.Table:
    """What a run keeps of each picture, to know it again. It holds neither the picture nor its captions."""
    images = split.examples.images
    columns = {
        "image_id": images["image_id"],
        "key": images["key"],
        "coco": [split.snapshot.coco] * len(images),
        "captions": _caption_marks(split.examples),
        "sketch": sketches_of(split),
    }
    return to_table("trained", columns)


def trained_marks(stored: StoredRun) -> pa.Table:
    """A run of format 1 kept only names and keys. Its own snapshot supplies the rest, where that is at hand."""
    kept = stored.run.table("trained")
    if "sketch" in kept.column_names:
        return kept
    marks = [SCHEMAS["trained"].empty_table()]
    if stored.train:
        marks.append(marks_of(stored.train))
        kept = kept.filter(~pc.field("key").isin(stored.train.examples.keys))
    return pa.concat_tables([*marks, kept], promote_options="default")


def same_files(trained: pa.Table, split: Split) -> np.ndarray:
    """For each picture, whether a trained one has its bytes, or its id in COCO."""
    images = split.examples.images
    found = _is_in(images["key"], trained["key"])
    if split.snapshot.coco:  # COCO's ids name the same photographs in every store, however they were saved
        found |= _is_in(images["image_id"], trained.filter(pc.field("coco"))["image_id"])
    return found


def recognise(trained: pa.Table, split: Split) -> Recognised:
    """Finds the trained pictures even if they were saved again, resized or renamed.

    Sketches decide. Where a picture file could not be read, it takes the same name and the same captions.
    """
    marks = marks_of(split)
    found = same_files(trained, split)
    sketched = marks["sketch"].is_valid().to_numpy(zero_copy_only=False)
    found[sketched] |= has_copy(vectors(marks["sketch"].drop_null()), vectors(trained["sketch"].drop_null()))

    every_name = _names(trained)
    unsketched_names = _names(trained.filter(pc.field("sketch").is_null()))
    doubtful = np.zeros(len(marks), bool)
    for place, (image_id, captions) in enumerate(_pairs(marks)):
        known = unsketched_names if sketched[place] else every_name
        found[place] |= (_stem(image_id), captions) in known
        doubtful[place] = (_stem(image_id), None) in known
    return Recognised(found, doubtful & ~found)


def _names(marks: pa.Table) -> set[tuple[str, str | None]]:
    """Each picture's name with the mark of its captions, or with none if those are unknown or say nothing of it."""
    distinct = set(zip(marks["key"].to_pylist(), marks["captions"].to_pylist(), strict=True))
    sharing = Counter(captions for _, captions in distinct)
    return {(_stem(image_id), captions if sharing[captions] == 1 else None) for image_id, captions in _pairs(marks)}


def _pairs(marks: pa.Table) -> list[tuple[str, str | None]]:
    return list(zip(marks["image_id"].to_pylist(), marks["captions"].to_pylist(), strict=True))


def _stem(image_id: str) -> str:
    """A picture that is saved again may change its folder and its format."""
    return PurePosixPath(image_id).stem.casefold()


def _caption_marks(examples: Examples) -> list[str]:
    return [key_of("\n".join(sorted(references))) for references in examples.references()]


def _is_in(values: pa.ChunkedArray, others: pa.ChunkedArray) -> np.ndarray:
    known = set(others.to_pylist())
    return np.array([value in known for value in values.to_pylist()], bool)
