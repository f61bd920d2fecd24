"""Where one input's matrices are held, with a matrix for each picture: in shards, in memory, or on the device."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ..models.captioners.context import Memory
from ..models.device import pinned, to_device
from ..storage import shards
from ..storage.features import TensorReader
from ..storage.snapshots import Table
from ..storage.store import Store

_PICTURES_PER_COPY = 512


class StoredMatrices(TensorReader):
    def __init__(self, store: Store, table: Table, column: str, keys: Sequence[str]) -> None:
        super().__init__(store, table, column, keys)
        self.store = store
        self.table = table
        self.keys = keys

    def lengths(self) -> np.ndarray:
        """The number of rows in each picture's matrix."""
        column = shards.TENSOR_ROWS[self.column]
        rows = self.store.read(self.table, ["key", column])
        return shards.lookup(rows, pa.array(self.keys))[column].to_numpy().astype(np.int64)


class HeldMatrices:
    def __init__(self, matrices: Sequence[np.ndarray]) -> None:
        self.matrices = matrices
        self.groups = np.arange(len(matrices))

    def lengths(self) -> np.ndarray:
        return np.array([len(matrix) for matrix in self.matrices])

    def stream(self, batches: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
        return ([self.matrices[place] for place in batch] for batch in batches)


Matrices = StoredMatrices | HeldMatrices


class DeviceMatrices:
    """Every picture's matrix in one tensor on the device, so that a batch is a single gather."""

    def __init__(self, source: Matrices, lengths: np.ndarray, width: int, device: torch.device) -> None:
        self.lengths = lengths
        self.rows = torch.empty(int(lengths.sum()), width, dtype=torch.float16, device=device)
        file_order = np.argsort(source.groups, kind="stable")
        self.starts = np.empty_like(lengths)
        self.starts[file_order] = lengths[file_order].cumsum() - lengths[file_order]
        parts = np.split(file_order, range(_PICTURES_PER_COPY, len(lengths), _PICTURES_PER_COPY))
        for part, matrices in zip(parts, source.stream(parts), strict=True):
            rows = to_device(np.concatenate(matrices), device)
            self.rows.narrow(0, int(self.starts[part[0]]), len(rows)).copy_(rows)

    @classmethod
    def if_they_fit(cls, source: Matrices, device: torch.device, most_bytes: int) -> "DeviceMatrices | None":
        ((first,),) = source.stream([np.array([0])])
        lengths = source.lengths()
        size = int(lengths.sum()) * first.shape[1] * torch.float16.itemsize
        return cls(source, lengths, first.shape[1], device) if size <= most_bytes else None

    def take(self, batch: np.ndarray) -> Memory:
        lengths = self.lengths[batch]
        present = _present(lengths)
        rows = (self.starts[batch, None] + np.arange(lengths.max()))[present]
        device = self.rows.device
        states = self.rows.index_select(0, to_device(rows, device))
        return Memory(states, len(batch), None if present.all() else to_device(present, device))


def pack(matrices: Sequence[np.ndarray], device: torch.device) -> Memory:
    """A batch in host memory, ready for `send`."""
    present = _present(np.array([len(matrix) for matrix in matrices]))
    states = pinned(np.concatenate(matrices), device)
    return Memory(states, len(matrices), None if present.all() else pinned(present, device))


def send(memory: Memory, device: torch.device) -> Memory:
    present: Tensor | None = None if memory.present is None else to_device(memory.present, device)
    return Memory(to_device(memory.states, device), memory.images, present)


def _present(lengths: np.ndarray) -> np.ndarray:
    return np.arange(lengths.max()) < lengths[:, None]
