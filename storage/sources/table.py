"""Tables of picture and caption, in any kind of file: spreadsheets, Kaggle's files, a Hugging Face imagefolder."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import DataError
from . import delimited, records, workbook
from .columns import Columns, Sheet, as_text
from .files import Files, folder_of, is_picture, last_part, normal_name
from .listing import Item, Listing, SourceSettings, Split
from .splits import split_called, split_in_name, split_of_folder

# By suffix. Any other file that is given as the source is read as delimited text.
READERS = {
    "csv": delimited.sheets,
    "tsv": delimited.sheets,
    "xlsx": workbook.sheets,
    "xlsm": workbook.sheets,
    "jsonl": records.json_sheets,
    "ndjson": records.json_sheets,
    "json": records.json_sheets,
    "parquet": records.parquet_sheets,
}
_UNREAD = ("xls", "xlsb", "ods", "numbers", "zip", "gz", "tgz")
# A `.txt` or a `.json` may be anything, so its name must speak for it. `~$` marks Excel's lock files.
_TABLE_FILE = rf"(?!~\$)(.*\.(?!json$)({'|'.join(READERS)})|(captions?|results|metadata)([ _-].*)?\.(txt|json))"
_SHARD = re.compile(r"\d+-of-\d+|part[_-]?\d+|^\d+(?=\.)", re.IGNORECASE)


@dataclass(frozen=True)
class _Table:
    path: str
    sheet: Sheet
    columns: Columns

    @property
    def name(self) -> str:
        return f"{self.path}, sheet {self.sheet.title}" if self.sheet.title else self.path

    @property
    def split(self) -> Split | None:
        return split_in_name(self.sheet.title) or _split_of_file(self.path)


def find(files: Files) -> list[str]:
    beside_pictures = {path.rpartition(".")[0] for path in files.pictures}
    return [
        path
        for path in files.matching(_TABLE_FILE)
        # img2dataset logs each shard's downloads in a Parquet file.
        if path.removesuffix(".parquet") + "_stats.json" not in files.stats
        and not (path.endswith((".txt", ".json")) and path.rpartition(".")[0] in beside_pictures)
    ]


def read(files: Files, paths: list[str], settings: SourceSettings) -> Listing:
    listing = Listing()
    tables = _tables(files, _without_copies(files, paths), settings, listing)
    _check_are_parts(files, tables)
    for table in tables:
        _add_table(listing, files, table, several=len(tables) > 1)
    header, columns = tables[0].sheet.header, tables[0].columns
    listing.notes.append(
        f"Captions are from {'; '.join(table.name for table in tables[:3])}{' and more' * (len(tables) > 3)}: "
        f"{', '.join(header[place] for place in columns.captions)}, for the picture in {header[columns.image or 0]}."
    )
    listing.lists_every_picture = True
    return listing


def _without_copies(files: Files, paths: list[str]) -> list[str]:
    """Kaggle's Flickr30k holds itself a second time, one folder down."""
    kept: dict[tuple[str, int], str] = {}
    copies = set()
    for path in sorted(paths, key=lambda path: path.count("/")):
        first = kept.setdefault((last_part(path), files.stats[path].size), path)
        if first != path and path.startswith(folder_of(first)) and folder_of(first) == folder_of(folder_of(path)):
            copies |= {path} if files.root.read(first) == files.root.read(path) else set()
    return [path for path in paths if path not in copies]


def _tables(files: Files, paths: list[str], settings: SourceSettings, listing: Listing) -> list[_Table]:
    """Another table may lie in the folder, but not one that is named as captions or as a split."""
    tables, faults = [], []
    for path in paths:
        try:
            tables += _tables_in(files, path, settings, listing)
        except DataError as error:
            if _part(path) or re.search("caption|metadata", last_part(path), re.IGNORECASE):
                raise
            faults.append(error)
            listing.notes.append(f"{path} was not read: no pictures and captions were found in it.")
    if not tables:
        raise faults[0]
    return tables


def _tables_in(files: Files, path: str, settings: SourceSettings, listing: Listing) -> list[_Table]:
    where, suffix = files.checked(path), path.rpartition(".")[2].lower()
    if suffix in _UNREAD:
        raise DataError(f"{where} is of a kind that capmill does not read. Unpack it, or save it as .xlsx or CSV")
    sheets = READERS.get(suffix, delimited.sheets)(files, path, settings)
    tables = [_Table(path, sheet, Columns.among(sheet.header, settings)) for sheet in sheets if sheet.header]
    if not tables:
        raise DataError(f"{where} is empty. Was it cut short?")
    faults = [_fault(table, settings) for table in tables]
    if all(faults):
        raise DataError(files.root.path(max(zip(tables, faults, strict=True), key=_likeness)[1]))
    listing.notes += [f"{table.name} was not read." for table, fault in zip(tables, faults, strict=True) if fault]
    return [table for table, fault in zip(tables, faults, strict=True) if not fault]


def _likeness(faulty: tuple[_Table, str]) -> int:
    return (faulty[0].columns.image is not None) + bool(faulty[0].columns.captions)


def _fault(table: _Table, settings: SourceSettings) -> str:
    columns, found = table.columns, ", ".join(name[:40] for name in table.sheet.header[:30] if name)
    taken = {columns.image, columns.split, columns.group, *columns.captions}
    spares = [name for place, name in enumerate(table.sheet.header) if name and place not in taken]
    spare = shlex.quote(spares[0][:40]) if len(spares) == 1 else "NAME"
    for noun, named, missing in (
        ("image", settings.image_column, columns.image is None),
        ("caption", settings.caption_column, not columns.captions),
        ("split", settings.split_column, settings.split_column and columns.split is None),
        ("group", settings.group_column, settings.group_column and columns.group is None),
    ):
        if missing:
            lack = f"column {named}" if named else f"{noun} column"
            return f"{table.name} has no {lack} (found: {found}). Name it with --set source.{noun}_column={spare}"
    return ""


def _split_of_file(path: str) -> Split | None:
    return split_in_name(last_part(path)) or split_of_folder(path)


def _part(path: str) -> tuple[str, ...]:
    """What sets a file apart from the others of one dataset."""
    shard = _SHARD.search(last_part(path))
    folder = folder_of(path) if _is_metadata(path) else ""
    return tuple(filter(None, (_split_of_file(path), shard[0] if shard else "", folder)))


def _is_metadata(path: str) -> bool:
    return last_part(path).lower().startswith("metadata.")


def _check_are_parts(files: Files, tables: list[_Table]) -> None:
    """`captions.csv` beside `captions.xlsx` would give every caption twice."""
    parts = [(*_part(table.path), *filter(None, [split_in_name(table.sheet.title)])) for table in tables]
    if len(tables) > 1 and (not all(parts) or len(set(parts)) < len(parts)):
        remedy = "Give one of them as the source" if tables[0].path != tables[-1].path else "Hide all but one sheet"
        names = "; ".join(table.name for table in tables[:5])
        raise DataError(f"{files.root} holds several tables of captions ({names}), not one for each split. {remedy}")


def _add_table(listing: Listing, files: Files, table: _Table, several: bool) -> None:
    folder, split, count = folder_of(table.path), table.split, 0
    confined = bool(folder) and (several or _is_metadata(table.path)) and files.has_pictures_in(folder)
    for where, cells in _filled_rows(table):
        count += 1
        if item := _item(listing, table, cells, where):
            if table.columns.split is None:
                item.split = (several and split) or split_of_folder(item.file_name) or split
            item.folder, item.confined = folder, confined and not item.file_name.startswith(folder + "/")
            listing.add(item, where)
    if table.sheet.note:
        listing.notes.append(f"{table.name}: {table.sheet.note}.")
    if not count:
        raise DataError(f"{files.root.path(table.name)} has a header and no rows. Was it cut short?")


def _filled_rows(table: _Table) -> Iterator[tuple[str, Sequence[Any]]]:
    """Files that were joined repeat their header."""
    columns, place = table.columns, f"{table.name}, {table.sheet.unit}"
    heading = columns.cell(table.sheet.header, columns.image)
    for number, cells in table.sheet.rows:
        name = columns.cell(cells, columns.image)
        if (name and name.lstrip("\ufeff") != heading) or (not name and any(as_text(cell) != "" for cell in cells)):
            yield f"{place} {number}", cells


def _item(listing: Listing, table: _Table, cells: Sequence[Any], where: str) -> Item | None:
    columns, name = table.columns, normal_name(table.columns.cell(cells, table.columns.image) or "")
    if any(map(as_text, cells[len(table.sheet.header) :])):
        listing.reject(
            where, "the row has more cells than the header: put a caption that holds the separator in quotes"
        )
        return None
    if not name:
        listing.reject(where, "the row names no picture")
        return None
    captions, not_text = columns.captions_in(cells)
    if not_text or not captions:
        listing.reject(where, "a caption is not text" if not_text else "the row has no caption")
    if not captions and not is_picture(name):
        return None
    word = columns.cell(cells, columns.split)
    split = split_called(word, where) if word else None
    return Item(name, captions, split, group=columns.cell(cells, columns.group) or None)
