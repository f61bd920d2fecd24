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
from .sketches import matches, sketches_of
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

    Where a picture's file could not be read, it has no sketch, and it takes the same name and the same captions.
    """
    marks = marks_of(split)
    found = same_files(trained, split)
    ours, theirs = _labels(marks), _labels(trained)
    places, originals = (np.flatnonzero(each["sketch"].is_valid().to_numpy()) for each in (marks, trained))
    for match in matches(vectors(marks["sketch"].drop_null()), vectors(trained["sketch"].drop_null())):
        place = places[match.place]
        found[place] |= match.is_sure or ours[place].agrees_with(theirs[originals[match.original]])

    every_label = set(theirs)
    unsketched_labels = {theirs[place] for place in np.setdiff1d(np.arange(len(theirs)), originals)}
    doubtful = np.zeros(len(marks), bool)
    for place, has_sketch in enumerate(marks["sketch"].is_valid().to_pylist()):
        known, label = unsketched_labels if has_sketch else every_label, ours[place]
        found[place] |= label.captions is not None and label in known
        doubtful[place] = label._replace(captions=None) in known
    return Recognised(found, doubtful & ~found)


class _Label(NamedTuple):
    name: str
    captions: str | None  # their mark, unless it is unknown, or other pictures have it too

    def agrees_with(self, other: "_Label") -> bool:
        return self.name == other.name or (self.captions is not None and self.captions == other.captions)


def _labels(marks: pa.Table) -> list[_Label]:
    captions = marks["captions"].to_pylist()
    sharing = Counter(mark for _, mark in set(zip(marks["key"].to_pylist(), captions, strict=True)))
    pairs = zip(marks["image_id"].to_pylist(), captions, strict=True)
    return [_Label(_stem(image_id), mark if sharing[mark] == 1 else None) for image_id, mark in pairs]


def _stem(image_id: str) -> str:
    """A picture that is saved again may change its folder and its format."""
    return PurePosixPath(image_id).stem.casefold()


def _caption_marks(examples: Examples) -> list[str]:
    return [key_of("\n".join(sorted(references))) for references in examples.references()]


def _is_in(values: pa.ChunkedArray, others: pa.ChunkedArray) -> np.ndarray:
    known = set(others.to_pylist())
    return np.array([value in known for value in values.to_pylist()], bool)
