"""Excel workbooks: each visible worksheet is a table."""

import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from ..errors import DataError
from .columns import Row, Sheet
from .files import Files
from .header import find_header
from .listing import SourceSettings

MAX_UNPACKED_BYTES = 256 * 2**20
MAX_CELLS = 10_000_000
_NOT_TEXT = object()


def sheets(files: Files, path: str, settings: SourceSettings) -> Iterator[Sheet]:
    for sheet in _load(files, path).worksheets:
        if sheet.sheet_state != "visible":
            continue
        rows = _rows(sheet, files.root.path(path))
        header = find_header(rows, settings)
        # A remark beside the table is no sign of a shifted row, as it is in CSV.
        width, data = len(header.names), rows[header.skip :]
        remarks = [number for number, cells in data if any(cells[width:])]
        note = f"cells with no heading, as in row {remarks[0]}, were not read" if remarks else ""
        yield Sheet(header.names, [(number, cells[:width]) for number, cells in data], "row", sheet.title, note)


def _load(files: Files, path: str) -> Any:
    from openpyxl import load_workbook

    where = files.checked(path)
    content = io.BytesIO(files.root.read(path))
    try:
        with zipfile.ZipFile(content) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise DataError(f"{where} unpacks to more than {MAX_UNPACKED_BYTES // 2**20} MiB. Save it as CSV")
        with warnings.catch_warnings(action="ignore"):
            return load_workbook(content, data_only=True, keep_links=False)
    except (zipfile.BadZipFile, zlib.error, OSError, KeyError, ValueError, TypeError, SyntaxError) as error:
        raise DataError(
            f"{where} is not a whole Excel workbook, or has a password ({error}). Save it again as .xlsx or CSV"
        ) from None


def _rows(sheet: Any, path: str) -> list[Row]:
    if sheet.max_row * sheet.max_column > MAX_CELLS:
        raise DataError(
            f"{path}, sheet {sheet.title}, spans {sheet.dimensions}, which is more than "
            f"{MAX_CELLS:,} cells. Delete the unused rows and columns, or save it as CSV"
        )
    grid = [[_value(cell) for cell in row] for row in sheet.iter_rows(min_row=1, min_col=1)]
    # One picture's name is often merged down over the rows of its captions.
    for span in sheet.merged_cells.ranges:
        for cells in grid[span.min_row : span.max_row]:
            cells[span.min_col - 1] = grid[span.min_row - 1][span.min_col - 1]
    return [(number, cells) for number, cells in enumerate(grid, 1) if any(cell is not None for cell in cells)]


def _value(cell: Any) -> Any:
    from openpyxl.utils.escape import unescape

    if cell.data_type == "e":
        return _NOT_TEXT
    if isinstance(cell.value, str):
        return re.sub(r"\r\n?", "\n", unescape(cell.value))
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value
