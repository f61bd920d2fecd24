"""Parquet tables, which name their pictures or hold their bytes."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ..images import Examined, examine, path_in_parquet
from ..parquet_pictures import batches_of, open_parquet
from .cells import as_name, fold
from .columns import SAMPLE_ROWS, THING, Columns, Row, Sheet, is_picture_name
from .files import Files
from .settings import SourceSettings

_HOLDS_PICTURES = re.compile(f"{THING}s?(bytes|data)?|jpe?g|png|webp|bytes|content|data")
_THREADS = 8


class Embedded(NamedTuple):
    """Stands in a row for a picture's bytes."""

    name: str
    path: str | None
    examined: Examined | str


def sheets(files: Files, path: str, settings: SourceSettings) -> Iterator[Sheet]:
    with files.reading(path), open_parquet(files.root, path) as file:
        schema = file.schema_arrow
        # Other columns may hold gigabytes of pictures or embeddings.
        light = {
            place for place, field in enumerate(schema) if not re.search("binary|list<.*(float|double)", _of(field))
        }
        sample = [cells for _, cells in islice(_rows(file, light), SAMPLE_ROWS)]
        columns = Columns.among(schema.names, settings, sample)
        pictures = _picture_column(schema, settings)
        named_in = columns.image
        if pictures is not None:
            columns = replace(columns, image=pictures, folder=None)
        rows = []
        if columns.complete:
            wanted = columns.used | ({named_in} if named_in in light else set())
            rows = list(_rows(file, wanted - {pictures}))  # pyright: ignore[reportArgumentType]
        if rows and pictures is not None:
            column = schema.names[pictures]
            found = files.once(path, column, lambda: _examine_all(file, column))
            for (_, cells), each in zip(rows, found, strict=True):
                name = cells[named_in] if named_in is not None and is_picture_name(cells[named_in]) else None
                cells[pictures] = _embedded(path, column, as_name(name), *each)  # pyright: ignore[reportIndexIssue]
    yield Sheet(schema.names, rows, columns, "row")


def _of(field: pa.Field) -> str:
    return str(field.type)


def _picture_column(schema: pa.Schema, settings: SourceSettings) -> int | None:
    binary = {place: fold(field.name) for place, field in enumerate(schema) if "binary" in _of(field)}
    if settings.image_column:
        return next((place for place, name in binary.items() if name == fold(settings.image_column)), None)
    usual = [place for place, name in binary.items() if _HOLDS_PICTURES.fullmatch(name)]
    typed = [place for place in binary if "bytes: " in _of(schema.field(place))]
    return usual[0] if usual else typed[0] if len(typed) == 1 else None


def _rows(file: pq.ParquetFile, places: set[int]) -> Iterator[Row]:
    """The cells of other columns are None."""
    names = file.schema_arrow.names
    number = 0
    for batch in file.iter_batches(1024, columns=[names[place] for place in sorted(places)], use_threads=False):
        nothing = [None] * len(batch)
        columns = [batch[name].to_pylist() if place in places else nothing for place, name in enumerate(names)]
        for cells in zip(*columns, strict=True):
            number += 1
            yield number, list(cells)


def _examine_all(file: pq.ParquetFile, column: str) -> list[tuple[int, str | None, Any]]:
    """For each row: its row group, its picture's name, and what was found in the bytes, if it has any."""
    found = []
    with ThreadPoolExecutor(_THREADS) as pool:
        for row_group in range(file.num_row_groups):
            for cells in batches_of(file, column, row_group):
                examined = pool.map(lambda cell: None if cell.content is None else examine(cell.content), cells)
                found += [(row_group, cell.name, each) for cell, each in zip(cells, examined, strict=True)]
    return found


def _embedded(
    file: str, column: str, name: str | None, row_group: int, own_name: str | None, examined: Any
) -> Embedded | str | None:
    """A row with no bytes may still name a file. A picture with no name goes by its hash."""
    name = name or own_name
    if examined is None:
        return name
    if isinstance(examined, str):
        return Embedded(name or "", None, examined)
    examined = Examined(*examined)
    return Embedded(name or examined.key[:16], path_in_parquet(file, column, row_group, examined.key), examined)
