"""Reads the features of chosen pictures, in any order, holding only those that are still needed."""

import os
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import shards
from .errors import DataError
from .snapshots import Table
from .store import Store

_GROUPS_AHEAD = 16
_LEAST_SHARE_HELD = 0.75


class MissingFeaturesError(DataError):
    pass


def read_vectors(store: Store, table: Table, column: str, keys: Sequence[str]) -> np.ndarray:
    """A column of float lists as (keys, width), in the keys' order."""
    found = np.empty((len(keys), 0), np.float32)
    for places, rows, shard, _ in _matches(store, table, keys):
        values = shards.vectors(shards.read(store.root, shard.path, [column])[column])
        if not found.shape[1]:
            found = np.empty((len(keys), values.shape[1]), np.float32)
        found[places] = values[rows]
    return found


class TensorReader:
    """A tensor column, such as `features` or `grid`, for a fixed list of keys."""

    def __init__(self, store: Store, table: Table, column: str, keys: Sequence[str]) -> None:
        self.root, self.column = store.root, column
        self.groups = np.zeros(len(keys), np.int64)  # each key's row group, counted over all the shards
        self.rows = np.zeros(len(keys), np.int64)  # and its row in that group
        self.places: list[tuple[str, Any, int]] = []  # each row group's file, footer and number
        for places, rows, shard, footer in _matches(store, table, keys):
            starts = np.cumsum([0, *(footer.row_group(n).num_rows for n in range(footer.num_row_groups))])
            groups = np.searchsorted(starts, rows, side="right") - 1
            self.groups[places], self.rows[places] = groups + len(self.places), rows - starts[groups]
            self.places += [(shard.path, footer, number) for number in range(footer.num_row_groups)]

    def stream(self, batches: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
        """For each batch of places in the list of keys, their matrices. Each row group is read once."""
        wanted: dict[int, list[int]] = defaultdict(list)
        for batch in batches:
            for group, row in self._groups_and_rows(batch):
                wanted[group].append(row)
        uses = {group: len(rows) for group, rows in wanted.items()}
        held: dict[int, dict[int, np.ndarray]] = {}
        with closing(self._read_ahead(list(uses))) as arriving:
            for batch in batches:
                matrices = []
                for group, row in self._groups_and_rows(batch):
                    if group not in held:
                        held[group] = _only(next(arriving), set(wanted.pop(group)))
                    matrices.append(held[group][row])
                    uses[group] -= 1
                    if not uses[group]:
                        del held[group]
                yield matrices

    def _groups_and_rows(self, batch: np.ndarray) -> Iterator[tuple[int, int]]:
        return zip(self.groups[batch].tolist(), self.rows[batch].tolist(), strict=True)

    def _read_ahead(self, groups: list[int]) -> Generator[list[np.ndarray], None, None]:
        """Several reads at once hide a disk's or a network's latency, and share the checksums among the cores."""
        with ThreadPoolExecutor(min(4, os.cpu_count() or 1) if self.root.local else _GROUPS_AHEAD) as pool:
            waiting = deque()
            for group in groups:
                waiting.append(pool.submit(self._read, group))
                if len(waiting) > _GROUPS_AHEAD:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    def _read(self, group: int) -> list[np.ndarray]:
        path, footer, number = self.places[group]
        with shards.opened(self.root, path, footer) as file:
            columns = [self.column, shards.TENSOR_ROWS[self.column]]
            return shards.tensors(file.read_row_group(number, columns, use_threads=False), self.column)


class TensorLookup(TensorReader):
    """A tensor column for whichever of a table's keys are asked for."""

    def __init__(self, store: Store, table: Table, column: str) -> None:
        keys = store.read(table, ["key"])["key"].to_pylist()
        super().__init__(store, table, column, keys)
        self.place_of = {key: place for place, key in enumerate(keys)}

    def __call__(self, keys: Sequence[str]) -> list[np.ndarray]:
        (matrices,) = self.stream([np.array([self.place_of[key] for key in keys])])
        return matrices


def _only(group: list[np.ndarray], rows: set[int]) -> dict[int, np.ndarray]:
    """A row group's matrices share one buffer. If many are not wanted, the rest are copied so that it can be freed."""
    is_sparse = len(rows) < _LEAST_SHARE_HELD * len(group)
    return {row: group[row].copy() if is_sparse else group[row] for row in rows}


def _matches(store: Store, table: Table, keys: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray, Any, Any]]:
    """For each shard that holds any of the keys: their places among the keys, their rows, it, and its footer."""

    def index(table: Table) -> tuple[Table, list[pa.Array], list[Any]]:
        held, footers = [], []
        for shard in table.shards:
            with shards.opened(store.root, shard.path) as file:
                held += file.read(["key"], use_threads=False)["key"].chunks
                footers.append(file.metadata)
        return table, held, footers

    table, held, footers = store.with_repairs(table, index)
    found = pc.index_in(pa.array(keys, pa.string()), pa.chunked_array(held, pa.string()))  # pyright: ignore
    if found.null_count:
        remedy = "Build again with that stage among --stages"
        if table.imported:
            remedy = f"The imported files lack them, {keys[found.to_pylist().index(None)]} for one"
        raise MissingFeaturesError(
            f"{found.null_count:,} of {len(keys):,} images have no {table.kind} features in {store}. {remedy}"
        )
    order = np.argsort(found.to_numpy())
    rows, starts = found.to_numpy()[order], np.cumsum([0, *(shard.rows for shard in table.shards)])
    bounds = np.searchsorted(rows, starts)
    for number, shard in enumerate(table.shards):
        if (inside := slice(bounds[number], bounds[number + 1])).start < inside.stop:
            yield order[inside], rows[inside] - starts[number], shard, footers[number]
