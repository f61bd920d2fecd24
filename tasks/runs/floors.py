"""Floors: captions that need no training. A score means little until it beats theirs."""

from collections.abc import Iterator

import numpy as np

from ...metrics.scoring import measure
from ...storage.examples import Examples
from ...storage.features import MissingFeaturesError, TensorReader, read_vectors
from ...storage.snapshots import Table
from ..build.jobs import in_batches
from .stored import Split

# An evaluation's scores hold each one's CIDEr as `floor_NAME`.
FLOORS = {
    "constant": "one constant caption",
    "nearest": "the nearest train picture's caption",
    "untrained": "the untrained model",
}
_CANDIDATES, _JUDGES = 64, 128
_KINDS = ("clip", "patches", "vlm")  # the tables in which nearness is measured, best first
_BLOCK = 256


def floor_captions(train: Split, held_out: Split) -> dict[str, list[str]]:
    """Neither floor sees a held-out caption. `nearest` needs features that both splits have."""
    if not len(train.examples):
        return {}
    floors = {"constant": [constant_caption(train.examples)] * len(held_out.examples)}
    if (nearest := _nearest(train, held_out)) is not None:
        first_captions = train.examples.captions["raw"].take(train.examples.starts[nearest])
        floors["nearest"] = first_captions.to_pylist()
    return floors


def constant_caption(train: Examples) -> str:
    """Of a sample of train captions, the one with the best CIDEr over a sample of train pictures."""
    references = train.part(0, _JUDGES).references()
    if len(references) < 2:
        return references[0][0]
    candidates = list(dict.fromkeys(texts[0] for texts in references[:_CANDIDATES]))
    systems = {caption: [caption] * len(references) for caption in candidates}
    ((_, statistics),), _ = measure(systems, references, ["cider"], None, False)
    # Leaving out its best picture, which is its own.
    ciders = np.sort(statistics[..., 0], axis=1)[:, :-1]
    return candidates[int(ciders.sum(1).argmax())]


def _nearest(train: Split, held_out: Split) -> np.ndarray | None:
    for ours, theirs in _shared_tables(train, held_out):
        try:
            known, asked = _directions(train, ours), _directions(held_out, theirs)
        except MissingFeaturesError:
            continue
        blocks = np.split(asked, range(_BLOCK, len(asked), _BLOCK))
        return np.concatenate([(block @ known.T).argmax(1) for block in blocks])
    return None


def _shared_tables(train: Split, held_out: Split) -> Iterator[tuple[Table, Table]]:
    for kind in _KINDS:
        for ours in (table for table in train.snapshot.tables.values() if table.kind == kind):
            for theirs in held_out.snapshot.tables.values():
                if (theirs.kind, theirs.made_by) == (kind, ours.made_by):
                    yield ours, theirs


def _directions(split: Split, table: Table) -> np.ndarray:
    """A unit vector for each picture: CLIP's embedding, or the mean of its tokens."""
    keys = split.examples.keys
    if table.kind == "clip":
        found = read_vectors(split.store, table, "embedding", keys)
    else:
        reader = TensorReader(split.store, table, "grid", keys)
        order = np.argsort(reader.groups, kind="stable")
        batches = [np.array(batch) for batch in in_batches(order.tolist(), _BLOCK)]
        means = [grid.mean(0, dtype=np.float32) for grids in reader.stream(batches) for grid in grids]
        found = np.stack(means)[np.argsort(order)]
    return found / np.maximum(np.linalg.norm(found, axis=1, keepdims=True), 1e-12)
