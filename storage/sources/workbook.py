"""Excel workbooks: each visible worksheet is a table."""

import io
import re
import warnings
import zipfile
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from typing import IO, Any
from xml.etree.ElementTree import iterparse

from ..errors import DataError
from .columns import Sheet
from .files import Files
from .header import find_header
from .settings import SourceSettings

MAX_UNPACKED_BYTES = 256 * 2**20
MAX_CELLS = 10_000_000
_NOT_TEXT = object()
_DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, LookupError, ValueError, TypeError, SyntaxError, EOFError)
type Grid = dict[int, list[Any]]  # the rows that hold something, by number


def sheets(files: Files, path: str, settings: SourceSettings) -> Iterator[Sheet]:
    for title, grid in _load(files.content(path), files.root.path(path)).items():
        rows = list(grid.items())
        header = find_header(rows, settings)
        # A remark beside the table is no sign of a shifted row, as it is in CSV.
        width = len(header.names)
        data = rows[header.skip :]
        remarks = [number for number, cells in data if any(cells[width:])]
        note = f"cells with no heading, as in row {remarks[0]}, were not read" if remarks else ""
        sheet = Sheet.of(header.names, [(number, cells[:width]) for number, cells in data], settings, "row")
        yield sheet._replace(title=title, note=note)


def _load(content: bytes, where: str) -> dict[str, Grid]:
    """openpyxl's usual mode makes an object for every cell that a merge or a link spans. Its read-only one does not."""
    from openpyxl.reader.excel import ExcelReader

    grids = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
            if sum(member.file_size for member in reader.archive.infolist()) > MAX_UNPACKED_BYTES:
                raise DataError(f"{where} unpacks to more than {MAX_UNPACKED_BYTES // 2**20} MiB. Save it as CSV")
            reader.read()
            members = {sheet.name: relation.target for sheet, relation in reader.parser.find_sheets()}
            for sheet in reader.wb.worksheets:
                if sheet.sheet_state == "visible":
                    place = f"{where}, sheet {sheet.title},"
                    grids[sheet.title] = _grid(sheet, place)
                    _fill_merged(grids[sheet.title], reader.archive.open(members[sheet.title]), place)
    except _DAMAGE as error:
        raise DataError(
            f"{where} is not a whole Excel workbook, or has a password ({error}). Save it again as .xlsx or CSV"
        ) from None
    return grids


def _grid(sheet: Any, place: str) -> Grid:
    sheet.reset_dimensions()  # what a file says of its size may be far too much, or too little
    grid = {}
    count = 0
    for number, row in enumerate(sheet.iter_rows(min_row=1, min_col=1), 1):
        count += len(row) or 1
        _check_count(count, place)
        if any(cell.value is not None for cell in row):
            grid[number] = [_value(cell) for cell in row]
    return grid


def _fill_merged(grid: Grid, xml: IO[bytes], place: str) -> None:
    """One picture's name is often merged down over the rows of its captions."""
    from openpyxl.utils.cell import range_boundaries

    numbers = list(grid)
    count = 0
    for _, element in iterparse(xml):
        if element.tag.endswith("}mergeCell"):
            column, top, _, bottom = range_boundaries(element.attrib["ref"])
            if column and top and bottom and column <= len(grid.get(top, ())):
                for number in numbers[bisect_right(numbers, top) : bisect_right(numbers, bottom)]:
                    cells = grid[number]
                    count += max(1, column - len(cells))
                    _check_count(count, place)
                    cells += [None] * (column - len(cells))
                    cells[column - 1] = grid[top][column - 1]
        element.clear()


def _check_count(cells: int, place: str) -> None:
    if cells > MAX_CELLS:
        raise DataError(
            f"{place} spans more than {MAX_CELLS:,} cells. Delete the unused rows and columns, or save it as CSV"
        )


def _value(cell: Any) -> Any:
    from openpyxl.utils.escape import unescape

    if cell.data_type == "e":
        return _NOT_TEXT
    if isinstance(cell.value, str):
        return re.sub(r"\r\n?", "\n", unescape(cell.value))
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value
