"""The features of a list of pictures, whether a store holds them or they were just computed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from . import shards
from .features import read_vectors
from .snapshots import Table
from .store import Store


@dataclass(frozen=True)
class StoredFeatures:
    store: Store
    tables: Mapping[str, Table]  # by kind
    images: pa.Table  # with the columns `key` and `image_id`

    @property
    def keys(self) -> list[str]:
        return self.images["key"].to_pylist()

    def values(self, kind: str, column: str) -> list[Any]:
        """A small column, such as `boxes`, in the order of `keys`."""
        table = self.tables[kind]
        rows = self.store.read(table, ["key", column])
        return shards.lookup(rows, self.images[table.keyed_by])[column].to_pylist()

    def vectors(self, kind: str, column: str) -> np.ndarray:
        return read_vectors(self.store, self.tables[kind], column, self.keys)


@dataclass(frozen=True)
class ComputedFeatures:
    """Rows straight from the extractors. Every method gives its values in the order of `keys`."""

    tables: Mapping[str, pa.Table]  # by kind
    keys: list[str]

    def values(self, kind: str, column: str) -> list[Any]:
        return self._rows(kind, column)[column].to_pylist()

    def vectors(self, kind: str, column: str) -> np.ndarray:
        return shards.vectors(self._rows(kind, column)[column]).copy()

    def matrices(self, kind: str, column: str) -> list[np.ndarray]:
        return shards.tensors(self._rows(kind, column, shards.TENSOR_ROWS[column]), column)

    def _rows(self, kind: str, *columns: str) -> pa.Table:
        return shards.lookup(self.tables[kind].select(["key", *columns]), self.keys)


type Features = StoredFeatures | ComputedFeatures
