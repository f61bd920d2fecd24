"""What a run trains and validates on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..models.captioners.vocabulary import END, UNKNOWN
from ..models.text import TAGS
from ..storage.errors import DataError
from ..storage.examples import Examples
from ..storage.keys import fingerprint, key_of
from ..storage.snapshots import Snapshot
from ..storage.store import Store

_FEWEST_IMAGES = 4
# An image's words attend to each other as one group, which takes memory by the square of their number.
WORDS_PER_IMAGE = 512


def split_for_training(store: Store, snapshot: Snapshot, validation_images: int) -> tuple[Examples, Examples]:
    """Where there is no val split to choose checkpoints by, a tenth of train is held out for it. Never test."""
    train, validation = (Examples.read(store, snapshot, [split]) for split in ("train", "val"))
    if len(train) < _FEWEST_IMAGES:
        raise DataError(f"Training needs {_FEWEST_IMAGES} or more captioned train images, and {store} has {len(train)}")
    if len(validation) >= 2:
        return train, validation.part(0, validation_images)
    held_out = min(max(2, len(train) // 10), validation_images)
    return train.part(held_out), train.part(0, held_out)


def data_fingerprint(*parts: Examples) -> str:
    """Changes with the pictures and captions, and not with their names."""
    columns = [(part.keys, part.captions["key"].to_pylist()) for part in parts]
    return fingerprint([key_of("".join(column)) for pair in columns for column in pair])


@dataclass(frozen=True)
class Targets:
    """Captions as ids, each followed by the end token."""

    words: np.ndarray
    tags: np.ndarray | None
    offsets: np.ndarray  # (captions + 1,) where each caption starts
    starts: np.ndarray  # (images + 1,) each image's first caption

    @classmethod
    def encode(cls, examples: Examples, tokens: pa.ListArray, tags: pa.ListArray | None, words: list[str]) -> "Targets":
        ends = np.diff(tokens.offsets.to_numpy()).cumsum()

        def ids(column: pa.ListArray, known: Sequence[str], last: int) -> np.ndarray:
            found = pc.index_in(column.flatten(), pa.array(known)).fill_null(UNKNOWN)  # pyright: ignore
            return np.insert(found.to_numpy(), ends, last)

        offsets = np.concatenate([[0], ends + np.arange(1, len(ends) + 1)])
        tag_ids = None if tags is None else ids(tags, TAGS, TAGS.index("."))
        return cls(ids(tokens, words, END), tag_ids, offsets, examples.starts)

    def spans(self, image: int, max_words: int | None = None) -> list[slice]:
        """Each of an image's captions. One of more than `max_words` is cut, and so has no end token."""
        bounds = self.offsets[self.starts[image] : self.starts[image + 1] + 1].tolist()
        spans = []
        for start, stop in pairwise(bounds):
            words = stop - start - 1
            if max_words is not None and words > max_words:
                stop = start + max_words
            spans.append(slice(start, stop))
        return spans

    def spans_for_step(self, image: int, max_words: int, seed: int) -> list[slice]:
        """The captions to train on. An image with too many words gives a different random few for each seed."""
        spans = self.spans(image, max_words)
        lengths = [span.stop - span.start for span in spans]
        if sum(lengths) <= WORDS_PER_IMAGE:
            return spans
        order = np.random.default_rng([seed, image]).permutation(len(spans))
        fitting = np.take(lengths, order).cumsum() <= WORDS_PER_IMAGE
        return [spans[index] for index in order[fitting]]
