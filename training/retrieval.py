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
    table = _caption_embeddings(store, snapshot, clip)
    images_that_fit = int(np.searchsorted(train.starts, MOST_CAPTIONS, side="right")) - 1
    train = train.part(0, max(1, images_that_fit))
    targets = Targets.encode(train, train.column(store, snapshot, "tokens"), None, words)
    spans = [span for image in range(len(train)) for span in targets.spans(image, _LONGEST)]
    word_ids = np.zeros((len(spans), _LONGEST + 1), np.int32)
    for row, span in enumerate(spans):
        word_ids[row, : span.stop - span.start] = targets.words[span]
    caption_embeddings = read_vectors(store, table, "embedding", train.captions["key"].to_pylist())
    image_embeddings = read_vectors(store, clip, "embedding", train.keys)
    image_owners = owner_numbers(train.keys)
    caption_owners = np.repeat(image_owners, np.diff(train.starts))
    return CaptionIndex.fit(caption_embeddings, word_ids, caption_owners, image_embeddings, image_owners)


def _caption_embeddings(store: Store, snapshot: Snapshot, clip: Table) -> Table:
    """The table from the same CLIP. How pictures were resized and normalised does not matter to captions."""
    settings = {key: clip.made_by["settings"][key] for key in ("model", "pretrained")}
    same_clip = clip.made_by | {"settings": settings}
    for table in snapshot.tables.values():
        if table.kind == "caption_clip" and table.made_by == same_clip:
            return table
    raise DataError(f"{store} has no caption embeddings from this run's CLIP. Build it again with the clip stage")


def save_index(run: Run, index: CaptionIndex) -> None:
    save_checkpoint(run, INDEX, {name: torch.from_numpy(array) for name, array in asdict(index).items()})


def load_index(run: Run) -> CaptionIndex:
    return CaptionIndex(**{name: tensor.numpy() for name, tensor in load_checkpoint(run, INDEX)[0].items()})
