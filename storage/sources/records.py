"""Tables whose values come with their names: JSON Lines, a JSON list, and Parquet."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import DataError
from .columns import Columns, Row, Sheet, fold
from .files import Files
from .listing import SourceSettings
from .text import numbered_lines, parse_json


def json_sheets(files: Files, path: str, settings: SourceSettings) -> Iterator[Sheet]:
    text, where = files.text(path), files.root.path(path)
    if text.lstrip().startswith("["):
        unit, records = "row", list(enumerate(parse_json(text, where), 1))
    else:
        unit, records = "line", [(number, parse_json(line, where, number)) for number, line in numbered_lines(text)]
    for number, record in records:
        if not isinstance(record, dict):
            raise DataError(f'{where}, {unit} {number}, is not an object like {{"image": ..., "caption": ...}}')
    folded = cache(fold)
    header = {folded(name): name for _, record in records for name in record}
    renamed = ((number, {folded(name): value for name, value in record.items()}) for number, record in records)
    yield Sheet(list(header.values()), ((number, [*map(record.get, header)]) for number, record in renamed), unit)


def parquet_sheets(files: Files, path: str, settings: SourceSettings) -> Iterator[Sheet]:
    where = files.checked(path)
    try:
        with files.root.open(path) as source:
            file = pq.ParquetFile(source)
            header = file.schema_arrow.names
            columns = Columns.among(header, settings)
            rows = _needed_cells(file, columns, where) if columns.complete else []
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise DataError(f"{where} is not a whole Parquet file ({error}). Was it cut short?") from None
    yield Sheet(header, rows, "row")


def _needed_cells(file: pq.ParquetFile, columns: Columns, where: str) -> Iterator[Row]:
    """Other columns may hold gigabytes of embeddings."""
    schema, needed = file.schema_arrow, {columns.image, *columns.captions, columns.split, columns.group}
    if pa.types.is_struct(kind := schema.field(columns.image).type) or "binary" in str(kind):
        raise DataError(f"{where} holds the pictures themselves. Save them as files, and name those in the table")
    table = file.read([name for place, name in enumerate(schema.names) if place in needed], use_threads=False)
    cells: list[Any] = [
        table[name].to_pylist() if place in needed else [None] * len(table) for place, name in enumerate(schema.names)
    ]
    return enumerate(zip(*cells, strict=True), 1)
