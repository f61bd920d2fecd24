"""A run's index of train captions. It is kept with the run, which therefore captions new pictures with no store."""

from dataclasses import asdict

import numpy as np
import torch

from ..models.captioners.retrieval import CaptionIndex, owner_numbers
from ..storage.errors import DataError
from ..storage.examples import Examples
from ..storage.features import read_vectors
from ..storage.runs import Run
from ..storage.snapshots import Snapshot, Table
from ..storage.store import Store
from .checkpoints import load_checkpoint, save_checkpoint
from .data import Targets

INDEX = "index.safetensors"
# 100 MB of ViT-B/32 embeddings. Examples are in a random order, so the first are a fair sample.
MOST_CAPTIONS = 100_000
_LONGEST = 32


def make_index(store: Store, snapshot: Snapshot, train: Examples, words: list[str], clip: Table) -> CaptionIndex:
    """`clip` holds the image embeddings that will be looked up in it."""
    settings = {key: value for key, value in clip.made_by["settings"].items() if key != "resize"}
    space = clip.made_by | {"settings": settings}
    table = next((t for t in snapshot.tables.values() if t.kind == "caption_clip" and t.made_by == space), None)
    if table is None:
        raise DataError(f"{store} has no caption embeddings from this run's CLIP. Build it again with the clip stage")
    train = train.part(0, max(1, int(np.searchsorted(train.starts, MOST_CAPTIONS, side="right")) - 1))
    targets = Targets.encode(train, train.column(store, snapshot, "tokens"), None, words)
    ids = np.zeros((len(train.captions), _LONGEST + 1), np.int32)
    for row, span in enumerate(span for image in range(len(train)) for span in targets.spans(image, _LONGEST)):
        ids[row, : span.stop - span.start] = targets.words[span]
    embeddings = read_vectors(store, table, "embedding", train.captions["key"].to_pylist())
    images, owners = read_vectors(store, clip, "embedding", train.keys), owner_numbers(train.keys)
    return CaptionIndex.fit(embeddings, ids, np.repeat(owners, np.diff(train.starts)), images, owners)


def save_index(run: Run, index: CaptionIndex) -> None:
    save_checkpoint(run, INDEX, {name: torch.from_numpy(array) for name, array in asdict(index).items()})


def load_index(run: Run) -> CaptionIndex:
    return CaptionIndex(**{name: tensor.numpy() for name, tensor in load_checkpoint(run, INDEX)[0].items()})
