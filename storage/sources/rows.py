"""Turns the rows of a dataset's tables into pictures and captions."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import DataError
from .cells import as_text
from .columns import Sheet
from .files import QUERY_REMEDY, Files, coco_id, folder_of, is_picture, last_part, normal_name, stem_of
from .listing import Item, Listing, Mark
from .parquet import Embedded
from .split_names import declare_file, mark_of_file, split_in_name, stated_mark

_SHARD = re.compile(r"\d+-of-\d+|part[_-]?\d+|^\d+(?=\.)", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    path: str
    sheet: Sheet

    @property
    def name(self) -> str:
        part = "sheet" if self.path.lower().endswith((".xlsx", ".xlsm")) else "under"
        return f"{self.path}, {part} {self.sheet.title}" if self.sheet.title else self.path

    @property
    def mark(self) -> Mark | None:
        split = split_in_name(self.sheet.title)
        return Mark(split, self.name) if split else mark_of_file(self.path)

    @property
    def is_metadata(self) -> bool:
        """An imagefolder's table speaks only of the pictures below it."""
        return last_part(self.path).lower().startswith("metadata.")

    @staticmethod
    def shard_of(path: str) -> str:
        shard = _SHARD.search(last_part(path))
        return shard[0] if shard else ""


def add_tables(listing: Listing, files: Files, tables: list[Table]) -> None:
    """Tables are joined if their names or folders tell them apart. Only shards of one table may share a picture."""
    marks = [table.mark for table in tables]
    if len(tables) > 1 and not any(marks) and len(set(map(_part, tables)) - {("", "")}) < len(tables):
        raise _several(files, tables, "not one for each split")
    splits = {mark and mark.split for mark in marks}
    owners: dict[str, Table] = {}
    for table, mark in zip(tables, marks, strict=True):
        folder = folder_of(table.path)
        confined = bool(folder) and (len(tables) > 1 or table.is_metadata) and files.has_pictures_in(folder)
        for where, cells in _filled_rows(files, table):
            if item := _item(listing, table, cells, where):
                declare_file(item, mark, table.name, splits, listing)
                owner = owners.setdefault(_add(listing, item, where, folder, confined), table)
                if owner is not table and Table.shard_of(owner.path) == Table.shard_of(table.path) and not item.sample:
                    raise _several(files, [owner, table], f"which both have {item.file_name}")
        if table.sheet.note:
            listing.notes.append(f"{table.name}: {table.sheet.note}.")


def mark_named_in(listing: Listing, table: Table) -> bool:
    """A table of names alone, such as `test.csv`, is a split list. Returns whether it names any unmarked picture."""
    columns = table.sheet.columns
    names = {stem_of(normal_name(columns.cell(cells, columns.image) or "")) for _, cells in table.sheet.rows}
    named = [item for item in listing.items.values() if stem_of(normal_name(item.file_name)) in names]
    # Pictures of other files that are named for splits may just have the same names.
    named = [item for item in named if not item.mark or item.mark.stated]
    for item in named:
        item.declare(table.mark and table.mark._replace(stated=True))
    return bool(named)


def _part(table: Table) -> tuple[str, str]:
    return Table.shard_of(table.path), folder_of(table.path) if table.is_metadata else ""


def _several(files: Files, tables: list[Table], trouble: str) -> DataError:
    remedy = "Give one of them as the source" if tables[0].path != tables[-1].path else "Keep or show only one"
    names = "; ".join(table.name for table in tables[:5])
    return DataError(f"{files.root} holds several tables of captions ({names}), {trouble}. {remedy}. {QUERY_REMEDY}")


def _add(listing: Listing, item: Item, where: str, folder: str, confined: bool) -> str:
    name = item.file_name
    if item.sample:
        # Pictures from different folders may have been stored under one name.
        namesake = listing.items.get(coco_id(name) or name) or listing.items.get(name)
        if namesake and namesake.examined != item.examined:
            name = f"{name}#{where if isinstance(item.examined, str | None) else item.examined.key[:8]}"
        elif namesake and namesake.split != item.split:
            name = f"{name}#{item.split}"
    elif item.folder:
        name = name if coco_id(name) else f"{item.folder}/{name}"
    else:
        item.folder = folder
        item.confined = confined and not name.startswith(f"{folder}/")
        name = f"{folder}/{name}" if item.confined else name
    return listing.add(item, where, name)


def _filled_rows(files: Files, table: Table) -> Iterator[tuple[str, Sequence[Any]]]:
    """Files that were joined repeat their header."""
    sheet, columns = table.sheet, table.sheet.columns
    heading = columns.cell(sheet.header, columns.image)
    place = f"{table.name}, {sheet.unit}"
    is_empty = True
    for number, cells in sheet.rows:
        name = columns.cell(cells, columns.image)
        if name.lstrip("\ufeff") != heading if name else any(as_text(cell) != "" for cell in cells):
            is_empty = False
            yield f"{place} {number}", cells
    if is_empty:
        cause = "gives no rows" if table.path not in files.stats else "has a header and no rows. Was it cut short?"
        raise DataError(f"{files.root.path(table.name) if table.path in files.stats else table.name} {cause}")


def _item(listing: Listing, table: Table, cells: Sequence[Any], where: str) -> Item | None:
    columns = table.sheet.columns
    if any(map(as_text, cells[len(table.sheet.header) :])):
        listing.reject(
            where, "the row has more cells than the header: put a caption that holds the separator in quotes"
        )
        return None
    picture = cells[columns.image] if columns.image is not None and columns.image < len(cells) else None
    if isinstance(picture, Embedded):
        item = Item(normal_name(picture.name) or where, path=picture.path, examined=picture.examined, sample=True)
    elif name := normal_name(columns.cell(cells, columns.image) or ""):
        item = Item(name, folder=columns.cell(cells, columns.folder) or "")
    else:
        listing.reject(where, "the row names no picture")
        return None
    captions = columns.captions_in(cells)
    listing.flagged += captions.flagged
    if captions.fault or not (captions.texts or captions.flagged):
        listing.reject(where, captions.fault or "the row has no caption")
    if not captions.texts and not (is_picture(item.file_name) or item.sample):
        return None
    item.captions = captions.texts
    item.mark = stated_mark(columns.cell(cells, columns.split), where, listing)
    item.group = columns.cell(cells, columns.group) or None
    item.own_id = columns.cell(cells, columns.own_id) or None
    return item
