"""Finds the records in JSON and JSON Lines: a list, a wrapper object, a mapping from names, or columns."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ..errors import DataError
from .cells import fold
from .columns import SAMPLE_ROWS, Columns, Sheet, is_picture_name
from .files import QUERY_REMEDY, Files, is_picture, last_part, without_suffix
from .header import find_header
from .settings import SourceSettings
from .split_names import is_split

type Numbered = list[tuple[int, Any]]
_WRAPPER = re.compile(r"data|dataset|annotations|images|captions|items|records|rows|samples|examples|results")
_DEEPEST = 3


def sheets(files: Files, path: str, settings: SourceSettings) -> Iterator[Sheet]:
    values = files.json_values(path)
    first = values[0][1] if values else None
    if isinstance(first, dict) and not path.lower().endswith(".json"):
        first = _flattened(first)
    if len(values) > 1 or _is_record(first, settings):
        yield _sheet(values, "line", files.root.path(path), settings)
        return
    for _, document in values:
        for title, records in _lists_in(document, settings):
            if isinstance(records, dict) and not _maps_pictures(records, files, path):
                yield Sheet(list(records), (), Columns(None, ()), "row", title)
                continue
            numbered = list(enumerate(_from_mapping(records) if isinstance(records, dict) else records, 1))
            yield _sheet(numbered, "row", files.root.path(path), settings)._replace(title=title)


def _flattened(record: dict[str, Any]) -> dict[str, Any]:
    """With the fields of its objects as columns too, such as `data.image`."""
    inner = {f"{name}.{key}": v for name, value in record.items() if type(value) is dict for key, v in value.items()}
    return record | inner if inner else record


def _lists_in(value: Any, settings: SourceSettings, title: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each list or mapping of records, with the keys that lead to it."""
    if not isinstance(value, dict):
        yield title, value if isinstance(value, list) else [value]
    elif isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        yield title, [value["columns"], *value["data"]]  # pandas, with orient="split"
    elif _holds_columns(value, settings):
        yield title, _transposed(value)
    elif depth < _DEEPEST and (wrapped := [key for key in islice(value, SAMPLE_ROWS) if _wraps(key, value[key])]):
        for key in wrapped:
            yield from _lists_in(value[key], settings, f"{title}.{key}".lstrip("."), depth + 1)
    else:
        yield title, value


def _wraps(key: str, value: Any) -> bool:
    if not value or not isinstance(value, list | dict) or is_picture(key):
        return False
    first = value[0] if isinstance(value, list) else None
    if isinstance(first, dict) and any(map(is_picture_name, first.values())):
        return not key.isdecimal()
    return not isinstance(first, str) and (is_split(key) or bool(_WRAPPER.fullmatch(key.lower())))


def _is_record(value: Any, settings: SourceSettings) -> bool:
    if not isinstance(value, dict) or len(value) > SAMPLE_ROWS:
        return False
    cells = list(value.values())
    columns = Columns.among(list(value), settings, [cells])
    if columns.image is None or not columns.captions or not (name := columns.cell(cells, columns.image)):
        return False
    # A dataset's own `name` and `description` are not a picture's.
    return is_picture(name) or fold(list(value)[columns.image]) not in ("name", "id", "path")


def _holds_columns(value: dict[str, Any], settings: SourceSettings) -> bool:
    """`{"image": [...], "caption": [...]}`, or the same with objects for lists, as pandas writes by default."""
    columns = Columns.among(list(islice(value, SAMPLE_ROWS)), settings)
    if columns.image is None or not columns.captions:
        return False
    cells = list(value.values())
    names = cells[columns.image]
    if not isinstance(names, list | dict):
        return False
    alike = all(type(cells[place]) is type(names) and len(cells[place]) == len(names) for place in columns.captions)
    return alike and not any(isinstance(name, dict) for name in names)


def _transposed(columns: dict[str, Any]) -> list[dict[str, Any]]:
    records: dict[Any, dict[str, Any]] = {}
    for name, cells in columns.items():
        if isinstance(cells, list | dict):
            for row, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
                records.setdefault(row, {})[name] = cell
    return list(records.values())


def _maps_pictures(mapping: dict[str, Any], files: Files, path: str) -> bool:
    """Any file of settings is a mapping too."""
    keys = list(islice(mapping, SAMPLE_ROWS))
    if (files.others == [path] and not files.pictures) or "caption" in last_part(path).lower():
        return True
    stems = {without_suffix(last_part(picture)) for picture in files.pictures}
    return any(is_picture(key) or key.isdecimal() or last_part(key) in stems for key in keys)


def _from_mapping(mapping: dict[str, Any]) -> list[dict[str, Any]]:
    records = []
    for key, value in mapping.items():
        if not isinstance(value, dict):
            records.append({"image": key, "caption": value})
        else:
            records.append(value | {"path": key} if is_picture(key) else value | {"name": key})
    return records


def _sheet(records: Numbered, unit: str, where: str, settings: SourceSettings) -> Sheet:
    if records and all(isinstance(record, list) for _, record in records):
        header = find_header(records, settings)
        return Sheet.of(header.names, records[header.skip :], settings, unit)
    for number, record in records:
        if not isinstance(record, dict):
            raise DataError(
                f'{where}, {unit} {number}, is not an object like {{"image": ..., "caption": ...}}. {QUERY_REMEDY}'
            )
    if records and all(record and all(map(is_picture, record)) for _, record in records):
        records = [(number, entry) for number, record in records for entry in _from_mapping(record)]
    records = [(number, _flattened(record)) for number, record in records]
    header = {fold(name): name for name in dict.fromkeys(name for _, record in records for name in record)}
    folded = ((number, {fold(name): value for name, value in record.items()}) for number, record in records)
    rows = ((number, list(map(record.get, header))) for number, record in folded)
    return Sheet.of(list(header.values()), rows, settings, unit)
