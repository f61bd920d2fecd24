"""The features of a list of pictures, whether a store holds them or they were just computed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from . import shards
from .features import TensorReader, read_vectors
from .snapshots import Table
from .store import Store


@dataclass(frozen=True)
class StoredFeatures:
    """Every method gives its values in the order of `images`."""

    store: Store
    tables: Mapping[str, Table]  # by kind
    images: pa.Table  # with the columns `key` and `image_id`

    @property
    def keys(self) -> list[str]:
        return self.images["key"].to_pylist()

    def vectors(self, kind: str, column: str) -> np.ndarray:
        return read_vectors(self.store, self.tables[kind], column, self._keys_in(kind))

    def tensors(self, kind: str, column: str) -> TensorReader:
        return TensorReader(self.store, self.tables[kind], column, self._keys_in(kind))

    def values(self, kind: str, column: str) -> list[Any]:
        """A small column, such as `boxes`."""
        rows = self.store.read(self.tables[kind], ["key", column])
        return shards.lookup(rows, self._keys_in(kind))[column].to_pylist()

    def _keys_in(self, kind: str) -> list[str]:
        return self.images[self.tables[kind].keyed_by].to_pylist()


class HeldTensors:
    """Matrices in memory, which are read as a `TensorReader`'s are."""

    def __init__(self, matrices: list[np.ndarray]) -> None:
        self.matrices = matrices
        self.groups = np.zeros(len(matrices), np.int64)

    def stream(self, batches: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
        return ([self.matrices[place] for place in batch.tolist()] for batch in batches)


@dataclass(frozen=True)
class ComputedFeatures:
    """Rows straight from the extractors. Every method gives its values in the order of `keys`."""

    tables: Mapping[str, pa.Table]  # by kind
    keys: list[str]

    def vectors(self, kind: str, column: str) -> np.ndarray:
        return shards.vectors(self._rows(kind, column)[column]).copy()

    def tensors(self, kind: str, column: str) -> HeldTensors:
        return HeldTensors(shards.tensors(self._rows(kind, column, shards.TENSOR_ROWS[column]), column))

    def values(self, kind: str, column: str) -> list[Any]:
        return self._rows(kind, column)[column].to_pylist()

    def _rows(self, kind: str, *columns: str) -> pa.Table:
        return shards.lookup(self.tables[kind].select(["key", *columns]), self.keys)


Features = StoredFeatures | ComputedFeatures
