"""What a model reads about a list of pictures, streamed in batches."""

import logging
import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import torch

from ..models.captioners.encoders import Inputs
from ..models.captioners.retrieval import CaptionIndex, owner_numbers
from ..models.concepts.vectors import concept_vectors
from ..storage.features import read_vectors
from ..storage.snapshots import Table
from ..storage.store import Store
from .matrices import DeviceMatrices, HeldMatrices, Matrices, StoredMatrices, pack, send

# About this many pictures are shuffled together. It bounds the memory, at 300 MB for 36 regions a picture.
WINDOW_IMAGES = 2048
# The inputs that are a matrix for each picture, with the kind of table and the column that hold them.
MATRIX_COLUMNS = {
    "regions": ("regions", "features"),
    "grid": ("clip", "grid"),
    "patches": ("patches", "grid"),
    "vlm": ("vlm", "grid"),
}
_BATCHES_AHEAD = 2
_CONCEPT_BLOCK = 8192
# Features may take half of a GPU's free memory, if that leaves this much for training.
_BYTES_FOR_TRAINING = 8 * 2**30
log = logging.getLogger(__name__)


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
        """Reads from a store's shards. `images` has the columns `key` and `image_id`."""
        keys = images["key"].to_pylist()
        matrices = {
            name: StoredMatrices(store, tables[kind], column, images[tables[kind].keyed_by].to_pylist())
            for name, (kind, column) in MATRIX_COLUMNS.items()
            if name in reads
        }
        embeddings = read_vectors(store, tables["clip"], "embedding", keys) if "clip" in tables else None
        self._hold(keys, matrices, embeddings, concept_matrix, index)

    @classmethod
    def from_arrays(
        cls,
        keys: Sequence[str],
        matrices: Mapping[str, Sequence[np.ndarray]],
        embeddings: np.ndarray | None = None,
        concept_matrix: np.ndarray | None = None,
        index: CaptionIndex | None = None,
    ) -> "InputLoader":
        """For features that are in no store. `matrices` has, for each input such as `grid`, a matrix for each key."""
        loader = cls.__new__(cls)
        held = {name: HeldMatrices(each) for name, each in matrices.items()}
        loader._hold(list(keys), held, embeddings, concept_matrix, index)
        return loader

    def _hold(
        self,
        keys: list[str],
        matrices: Mapping[str, Matrices],
        embeddings: np.ndarray | None,
        concept_matrix: np.ndarray | None,
        index: CaptionIndex | None,
    ) -> None:
        self.count = len(keys)
        self.matrices = matrices
        self.on_device: dict[str, DeviceMatrices] = {}
        self.groups = next(iter(matrices.values())).groups if matrices else np.arange(len(keys))
        self.vectors: dict[str, np.ndarray] = {}  # the small inputs, which are always in memory
        if embeddings is None:
            return
        self.vectors["embedding"] = embeddings
        if concept_matrix is not None:
            blocks = np.array_split(embeddings, 1 + len(keys) // _CONCEPT_BLOCK)
            self.vectors["concepts"] = np.concatenate([concept_vectors(block, concept_matrix) for block in blocks])
        if index is not None:
            self.vectors["retrieved"] = index.common_words(embeddings, owner_numbers(keys))

    def keep_on(self, device: torch.device) -> None:
        """Copies to a GPU, once, the matrices that fit there. The batches and their order stay the same."""
        if device.type != "cuda":
            return
        free_bytes, _ = torch.cuda.mem_get_info(device)
        budget = min(free_bytes // 2, free_bytes - _BYTES_FOR_TRAINING)
        for name, source in self.matrices.items():
            if name not in self.on_device and (kept := DeviceMatrices.if_they_fit(source, device, budget)):
                self.on_device[name] = kept
                budget -= kept.rows.nbytes
                log.info("Keeping the %s features on %s: %.1f GB", name, device, kept.rows.nbytes / 1e9)

    def in_order(self) -> np.ndarray:
        """The order that reads the files straight through."""
        return np.argsort(self.groups, kind="stable")

    def shuffled(self, random: np.random.Generator) -> np.ndarray:
        """Row groups are dealt out into windows, and the pictures of each window are shuffled together.

        Dealing goes round by round along the files, so that every window gets its share of every build's shards.
        """
        groups, group_of_picture = np.unique(self.groups, return_inverse=True)
        windows = math.ceil(self.count / WINDOW_IMAGES)
        rounds = len(groups) // windows + 2
        dealt = random.permuted(np.tile(np.arange(windows), (rounds, 1)), axis=1).ravel()
        place_in_window = random.random(self.count)
        window_of_group = dealt[random.integers(windows) :]
        return np.lexsort((place_in_window, window_of_group[group_of_picture]))

    def stream(self, batches: Sequence[np.ndarray], device: torch.device) -> Iterator[Inputs]:
        """Another thread reads ahead into host memory, and the caller's thread starts each copy to the device."""
        on_device = {name: kept for name, kept in self.on_device.items() if kept.rows.device == device}
        streams = {name: source.stream(batches) for name, source in self.matrices.items() if name not in on_device}

        def read(batch: np.ndarray) -> Inputs:
            inputs = {name: pack(next(stream), device) for name, stream in streams.items()}
            for name, vectors in self.vectors.items():
                inputs[name] = pack([np.atleast_2d(row) for row in vectors[batch]], device)
            return inputs

        def deliver(batch: np.ndarray, reading: Future[Inputs]) -> Inputs:
            inputs = {name: send(memory, device) for name, memory in reading.result().items()}
            return inputs | {name: kept.take(batch) for name, kept in on_device.items()}

        with ThreadPoolExecutor(1) as pool:
            waiting = deque()
            for batch in batches:
                waiting.append((batch, pool.submit(read, batch)))
                if len(waiting) > _BATCHES_AHEAD:
                    yield deliver(*waiting.popleft())
            while waiting:
                yield deliver(*waiting.popleft())

    def sample(self, count: int, device: torch.device) -> Inputs:
        """The first few pictures, as one batch."""
        return next(self.stream([self.in_order()[:count]], device))
