"""What a model reads about a list of pictures, streamed in batches from the shards."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import torch

from ..models.captioners.context import Memory
from ..models.captioners.encoders import Inputs
from ..models.captioners.retrieval import CaptionIndex, owner_numbers
from ..models.concepts.vectors import concept_vectors
from ..storage.features import TensorReader, read_vectors
from ..storage.snapshots import Table
from ..storage.store import Store

# About this many pictures are shuffled together. It bounds the memory, at 300 MB for 36 regions a picture.
WINDOW_IMAGES = 2048
_TENSORS = {"regions": ("regions", "features"), "grid": ("clip", "grid")}  # the table, and its column
_PREFETCH = 2


class InputLoader:
    def __init__(
        self,
        store: Store,
        tables: Mapping[str, Table],
        reads: Sequence[str],
        images: pa.Table,
        concept_matrix: np.ndarray | None = None,
        index: CaptionIndex | None = None,
    ) -> None:
        """`images` has the columns `key` and `image_id`."""
        self.count, keys = len(images), images["key"].to_pylist()
        self.readers = {
            name: TensorReader(store, tables[kind], column, images[tables[kind].keyed_by].to_pylist())
            for name, (kind, column) in _TENSORS.items()
            if name in reads
        }
        self.vectors: dict[str, np.ndarray] = {}
        if "clip" in tables:
            self.vectors["embedding"] = read_vectors(store, tables["clip"], "embedding", keys)
        if concept_matrix is not None:
            blocks = np.array_split(self.vectors["embedding"], 1 + len(keys) // 8192)
            self.vectors["concepts"] = np.concatenate([concept_vectors(block, concept_matrix) for block in blocks])
        if index is not None:
            self.vectors["retrieved"] = index.common_words(self.vectors["embedding"], owner_numbers(keys))
        self.groups = next(iter(self.readers.values())).groups if self.readers else np.arange(len(keys))

    def in_order(self) -> np.ndarray:
        """The order that reads the files straight through."""
        return np.argsort(self.groups, kind="stable")

    def shuffled(self, random: np.random.Generator) -> np.ndarray:
        """Row groups are dealt out into windows, and the pictures of each window are shuffled together.

        Dealing goes round by round along the files, so that every window gets its share of every build's shards.
        """
        groups, member_of = np.unique(self.groups, return_inverse=True)
        windows = -(-self.count // WINDOW_IMAGES)
        rounds = random.permuted(np.tile(np.arange(windows), (len(groups) // windows + 2, 1)), axis=1)
        return np.lexsort((random.random(self.count), rounds.ravel()[random.integers(windows) :][member_of]))

    def stream(self, batches: Sequence[np.ndarray], device: torch.device) -> Iterator[Inputs]:
        """Reads ahead on another thread."""
        streams = {name: reader.stream(batches) for name, reader in self.readers.items()}

        def load(batch: np.ndarray) -> Inputs:
            items = {name: next(stream) for name, stream in streams.items()}
            items |= {name: [np.atleast_2d(row) for row in vectors[batch]] for name, vectors in self.vectors.items()}
            return {name: _memory(matrices, device) for name, matrices in items.items() if matrices}

        with ThreadPoolExecutor(1) as pool:
            waiting = deque()
            for batch in batches:
                waiting.append(pool.submit(load, batch))
                if len(waiting) > _PREFETCH:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)

    def sample(self, count: int, device: torch.device) -> Inputs:
        return next(self.stream([self.in_order()[:count]], device))


def _memory(matrices: list[np.ndarray], device: torch.device) -> Memory:
    lengths = np.array([len(matrix) for matrix in matrices])
    present = torch.from_numpy(np.arange(lengths.max()) < lengths[:, None])
    states = torch.from_numpy(np.concatenate(matrices)).to(device)
    return Memory(states, len(matrices), None if lengths.min() == lengths.max() else present.to(device))
