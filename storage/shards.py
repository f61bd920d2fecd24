"""The one writer and reader of Parquet files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .errors import DataError
from .folder import Folder, UnreachableError
from .keys import key_of
from .schemas import SCHEMAS, TENSOR, TENSOR_ROWS

# Training reads row groups in random order: fewer rows mix better, and more rows read faster (benchmarks/loading.py).
TENSOR_GROUP_ROWS = 32
GROUP_ROWS = 8192
_SHARD = re.compile(r"(shards/\w+(/[0-9a-f]{16})?|imports/\w+)/[0-9a-f]{32}\.parquet")


class DamagedError(DataError):
    def __init__(self, path: str, cause: object) -> None:
        remedy = "Run `capmill build --verify` to make it again" if "/shards/" in path else "It cannot be remade"
        super().__init__(f"{path} is damaged or missing ({cause}). {remedy}")


@dataclass(frozen=True)
class Shard:
    path: str  # from the store's root; the file's name is the hash of its bytes
    rows: int
    size: int
    made_on: str = ""  # device, precision, batch size and library versions


def is_shard(path: str) -> bool:
    """Whether a path from the store's root has the form that `write_shard` gives."""
    return bool(_SHARD.fullmatch(path))


def to_table(kind: str | pa.Schema, columns: Mapping[str, Any]) -> pa.Table:
    """Columns are lists or arrays. A tensor column is a sequence of matrices, and fills in its row count."""
    columns = dict(columns)
    schema = SCHEMAS[kind] if isinstance(kind, str) else kind
    rows = len(next(iter(columns.values())))
    for name in [name for name in TENSOR_ROWS.keys() & columns.keys() if schema.field(name).type == TENSOR]:
        columns[TENSOR_ROWS[name]] = [len(matrix) for matrix in columns[name]]
        columns[name] = [np.asarray(matrix, "<f2").tobytes() for matrix in columns[name]]
    arrays = [_array(columns[f.name], f.type) if f.name in columns else pa.nulls(rows, f.type) for f in schema]
    return pa.Table.from_arrays(arrays, schema=schema)


def from_rows(kind: str, rows: Sequence[Sequence[Any]]) -> pa.Table:
    names = SCHEMAS[kind].names
    return to_table(kind, {name: [row[index] for row in rows] for index, name in enumerate(names)})


def _array(values: Any, kind: pa.DataType) -> pa.Array:
    if isinstance(values, np.ndarray) and values.ndim == 2 and pa.types.is_list(kind):
        offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
        return pa.ListArray.from_arrays(offsets, pa.array(values.ravel(), kind.value_type), kind)
    return pc.cast(values, kind) if hasattr(values, "type") else pa.array(values, kind)


def lookup(table: pa.Table, keys: Any, on: str = "key") -> pa.Table:
    """The table's row for each key, in the keys' order. A key that it lacks gives a row of nulls."""
    keys = pa.array(keys, table[on].type) if isinstance(keys, list) else keys
    return table.take(pc.index_in(keys, table[on]))  # pyright: ignore[reportAttributeAccessIssue]


def among(column: str, values: pa.ChunkedArray) -> pc.Expression:
    """A filter. `isin` alone loses the type of an empty column, and fails."""
    return pc.field(column).isin(values.combine_chunks())


def vectors(column: pa.ChunkedArray) -> np.ndarray:
    """A column of equally long float lists, as (rows, width)."""
    flat = column.combine_chunks().flatten().to_numpy()
    return flat.reshape(len(column), -1) if len(column) else flat.reshape(0, 0)


def tensors(table: pa.Table, name: str) -> list[np.ndarray]:
    """A tensor column as read-only (rows, width) matrices over the table's own memory."""
    counts = table[TENSOR_ROWS[name]].to_pylist()
    return [np.frombuffer(v.as_buffer(), "<f2").reshape(n, -1) for v, n in zip(table[name], counts, strict=True)]


def encode(table: pa.Table, made_on: str = "") -> memoryview:
    heavy = TENSOR in table.schema.types
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata({"made_on": made_on}),
        sink,
        row_group_size=TENSOR_GROUP_ROWS if heavy else GROUP_ROWS,
        # Floats barely compress, and decompressing them would be most of the cost of reading.
        compression="none" if heavy or {"embedding", "vector"} & set(table.column_names) else "zstd",
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    )
    return memoryview(sink.getvalue()).cast("B")


def write_shard(root: Folder, folder: str, table: pa.Table, made_on: str = "") -> Shard:
    """Writes nothing if the same bytes are there already."""
    content = encode(table, made_on)
    shard = Shard(f"{folder}/{key_of(content)}.parquet", len(table), len(content), made_on)
    if not is_intact(root, shard.path):
        root.write(shard.path, content)
    return shard


def is_intact(root: Folder, path: str) -> bool:
    try:
        return path.endswith(f"/{key_of(root.read(path))}.parquet")
    except FileNotFoundError:
        return False


@contextmanager
def opened(root: Folder, path: str, metadata: Any = None) -> Iterator[pq.ParquetFile]:
    """Any failure to read, a wrong page checksum included, names the file."""
    try:
        with pa.OSFile(root.path(path)) if root.local else root.open(path) as source:
            yield pq.ParquetFile(source, metadata=metadata, page_checksum_verification=True, pre_buffer=False)
    except UnreachableError:
        raise
    except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
        cause = "no such file" if isinstance(error, FileNotFoundError) else str(error).splitlines()[0]
        raise DamagedError(root.path(path), cause) from error


def read(root: Folder, path: str, columns: Sequence[str] | None = None) -> pa.Table:
    with opened(root, path) as file:
        return file.read(columns, use_threads=False).replace_schema_metadata()


def inspect(root: Folder, path: str) -> tuple[Shard, list[str]]:
    """A keyed shard's entry for a manifest, and its keys."""
    with opened(root, path) as file:
        keys = file.read(["key"], use_threads=False)["key"].to_pylist()
        made_on = file.schema_arrow.metadata[b"made_on"].decode()
    return Shard(path, len(keys), root.size(path), made_on), keys
