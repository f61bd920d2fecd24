"""CSV and its kin: commas, semicolons, tabs or bars, with or without quotes."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from ..errors import DataError
from .cells import fold
from .columns import Columns, Row, Sheet
from .files import MAX_TEXT_BYTES, Files, is_picture
from .header import HEADER_WITHIN, Header, find_header
from .settings import SourceSettings

_SEPARATORS = ",;\t|"
_NUMBER_THEN_TEXT = re.compile(r"\s*(\d+)\s{2,}(\S.*)")

# A caption that is too long is rejected by itself, and not with its file.
csv.field_size_limit(MAX_TEXT_BYTES - 1)


class _QuoteError(Exception):
    """Holds the line at which the row begins."""


def sheets(files: Files, path: str, settings: SourceSettings) -> Iterator[Sheet]:
    text = files.text(path)
    lines = re.findall(r".*\n|.+", text)
    tops = {separator: list(islice(_rows(lines, separator, strict=False), HEADER_WITHIN)) for separator in _SEPARATORS}
    headers = {separator: find_header(top, settings) for separator, top in tops.items()}
    separator = max(headers, key=lambda separator: _fit(headers[separator], tops[separator]))
    header, top = headers[separator], tops[separator]
    start = top[header.skip][0] - 1 if header.skip < len(top) else len(lines)
    columns = Columns.among(header.names, settings, [cells for _, cells in top[header.skip :]])
    rows = _data(lines, start, separator, columns, files.root.path(path))
    yield Sheet(header.names, _mended(rows, header.names), columns, "line")


def _fit(header: Header, top: list[Row]) -> tuple[int, ...]:
    """How well a separator suits. Commas in captions divide rows too, but leave no picture's name by itself."""
    rows = [cells for _, cells in top if len(cells) > 1]
    names = [[cell.strip() for cell in cells if is_picture(cell.strip())] for cells in rows]
    clean = sum(any(set(name).isdisjoint(_SEPARATORS) for name in row) for row in names)
    even = sum(len(cells) == len(top[0][1]) for cells in rows)
    return (header.names_both, clean, header.rank[0], even, header.rank[1])


def _rows(lines: Sequence[str], separator: str, strict: bool, start: int = 0) -> Iterator[Row]:
    reader, line = csv.reader(islice(lines, start, None), delimiter=separator, skipinitialspace=True, strict=strict), 1
    try:
        for cells in reader:
            if any(cells):
                yield start + line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise _QuoteError(start + line) from None


def _data(lines: list[str], start: int, separator: str, columns: Columns, path: str) -> Iterator[Row]:
    padded = re.compile(rf'(?<!")("(?:"")*) +(?={re.escape(separator)}|$)')
    tight = [padded.sub(r"\1", line) if '" ' in line else line for line in lines]
    try:
        rows = list(_rows(tight, separator, True, start))
        for line, cells in rows:
            if any("\n" in cell and _holds_a_row(cell, separator, columns) for cell in cells):
                raise _QuoteError(line)
    except _QuoteError as error:
        rows = [(line, text.split(separator)) for line, text in enumerate(lines[start:], start + 1)]
        cut_short = error.args[0] == len(lines) and not lines[-1].endswith("\n") and lines[-1].count('"') % 2
        # Files with tabs or bars are often written with no quoting at all, so that a caption may begin with one.
        if separator in ",;" or cut_short or any(_is_escaped(cell) for _, cells in rows for cell in cells):
            raise DataError(
                f"{path}, line {error.args[0]}: a quote opens a cell and does not close it at its end. "
                'Was the file cut short? If not, put the whole cell in quotes, and write each " inside it as ""'
            ) from None
    yield from rows


def _holds_a_row(cell: str, separator: str, columns: Columns) -> bool:
    """A stray quote would swallow the rows up to the next one."""
    swallowed = [line.split(separator) for line in cell.split("\n")[1:]]
    return any(len(cells) > 1 and is_picture(columns.cell(cells, columns.image) or "") for cells in swallowed)


def _is_escaped(cell: str) -> bool:
    return '""' in cell and bool(re.fullmatch(r'"(?:[^"]|"")+"', cell.strip()))


def _mended(rows: Iterator[Row], header: list[str]) -> Iterator[Row]:
    """Kaggle's Flickr30k has a row with spaces in place of the bar between the caption's number and its text."""
    numbered = len(header) > 2 and fold(header[-2]).endswith("number")
    for line, cells in rows:
        match = numbered and len(cells) == len(header) - 1 and _NUMBER_THEN_TEXT.fullmatch(cells[-1].rstrip())
        yield line, [*cells[:-1], *match.groups()] if match else cells
