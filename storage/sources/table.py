"""Tables of picture and caption, in any kind of file: which files are tables, and which belong together."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from ..errors import DataError
from . import coco, delimited, parquet, records, sidecar, workbook
from .columns import Sheet
from .files import QUERY_REMEDY, Files, folder_of, last_part, without_suffix
from .listing import Listing
from .rows import Table, add_tables, mark_named_in
from .settings import SourceSettings
from .split_names import KARPATHY_FILE, caption_files_of_splits, mark_of_file

QUERY = "source.query"  # stands for a path
# By suffix. Any other file that is given as the source is read as delimited text.
READERS = {
    "csv": delimited.sheets,
    "tsv": delimited.sheets,
    "xlsx": workbook.sheets,
    "xlsm": workbook.sheets,
    "jsonl": records.sheets,
    "ndjson": records.sheets,
    "json": records.sheets,
    "parquet": parquet.sheets,
}
_UNREAD = ("xls", "xlsb", "ods", "numbers", "zip", "gz", "tgz", "arrow")
# A `.txt` or a `.json` may be anything, so its name must speak for it. `~$` marks Excel's lock files.
_TABLE_FILE = rf"(?!~\$)(.*\.(?!json$)({'|'.join(READERS)})|(captions?|results|metadata)([ _-].*)?\.(txt|json))"
_NAMED = 5  # files that a summary names as not read
_NAMED_AS_CAPTIONS = re.compile("caption|metadata", re.IGNORECASE)


def find(files: Files) -> list[str]:
    """JSON of any name is tried unless the dataset has text files beside its pictures, or a table named as captions."""
    found = sorted({*files.matching(_TABLE_FILE), *caption_files_of_splits(files, "txt|json")})
    is_named = any(_NAMED_AS_CAPTIONS.search(last_part(path)) and not mark_of_file(path) for path in found)
    if not is_named and not sidecar.beside(files):
        found = sorted({*found, *files.matching(r".*\.json")})
    of_pictures = {name for path in files.pictures for name in (path, without_suffix(path))}
    return [
        path
        for path in found
        # img2dataset logs a shard in `00000_stats.json`, and in `00000.parquet` if its pictures are files.
        if not (
            path.endswith("_stats.json") or (files.pictures and f"{without_suffix(path)}_stats.json" in files.stats)
        )
        and not (path.endswith((".txt", ".json")) and without_suffix(path) in of_pictures)
        and not coco.NOT_CAPTIONS.fullmatch(last_part(path))
    ]


def find_karpathy(files: Files) -> list[str]:
    found = files.matching(KARPATHY_FILE)
    if len(found) > 1 and not all(map(mark_of_file, found)):
        raise DataError(f"{files.root} holds several datasets ({', '.join(found)}). Give one of them as the source")
    return found


def is_structured(path: str) -> bool:
    """Whether it is anything but lines of text."""
    return _suffix(path) in _UNREAD or READERS.get(_suffix(path), delimited.sheets) is not delimited.sheets


def read(files: Files, paths: list[str], settings: SourceSettings) -> Listing:
    if paths != [QUERY]:
        paths = _without_copies(files, paths)
        joined = _in_cocos_shape(files, paths, settings)
        paths = [path for path in paths if path not in joined]
        if joined and not _are_for_scoring(joined, paths, files):
            listing = coco.read(files, joined, settings)
            listing.notes += [f"{path} was not read." for path in paths]
            return listing
    listing = Listing(lists_every_picture=True)
    tables = _add_files(listing, files, paths, settings)
    header, columns = tables[0].sheet.header, tables[0].sheet.columns
    listing.notes.append(
        f"Captions are from {'; '.join(table.name for table in tables[:3])}{' and more' * (len(tables) > 3)}: "
        f"{', '.join(header[place] for place in columns.captions)}, for the picture in {header[columns.image or 0]}."
    )
    return listing


def _suffix(path: str) -> str:
    return path.rpartition(".")[2].lower()


def _in_cocos_shape(files: Files, paths: list[str], settings: SourceSettings) -> list[str]:
    joined, faults = [], []
    for path in paths:
        try:
            joined += [path] if coco.fits(files, path, settings) else []
        except DataError as error:
            faults += [error] if _must_be_read(path) else []
    if joined and faults:
        raise faults[0]
    return joined


def _are_for_scoring(joined: list[str], others: list[str], files: Files) -> bool:
    """Some datasets add a copy of their val and test files in COCO's shape, for its scoring tool."""

    def splits(paths: list[str]) -> set[str | None]:
        return {mark and mark.split for mark in map(mark_of_file, paths)}

    return splits(joined) <= splits(others) - {None} and set(joined).isdisjoint(files.matching(coco.NAME))


def _without_copies(files: Files, paths: list[str]) -> list[str]:
    """Kaggle's Flickr30k holds itself a second time, one folder down."""
    kept: dict[tuple[str, int], str] = {}
    copies = set()
    for path in sorted(filter(files.stats.__contains__, paths), key=lambda path: path.count("/")):
        first = kept.setdefault((last_part(path), files.stats[path].size), path)
        if first != path and folder_of(first) == folder_of(folder_of(path)):
            with suppress(DataError):
                copies |= {path} if files.content(first) == files.content(path) else set()
    return [path for path in paths if path not in copies]


def _must_be_read(path: str) -> bool:
    """Another table may lie in the folder, but one that is named as captions, a split or a shard is not passed over."""
    return bool(mark_of_file(path) or Table.shard_of(path) or _NAMED_AS_CAPTIONS.search(last_part(path)))


def _add_files(listing: Listing, files: Files, paths: list[str], settings: SourceSettings) -> list[Table]:
    """Returns the tables that gave captions."""
    tables: list[Table] = []
    faults: dict[str, DataError] = {}
    for path in files.counted("tables", paths, len(paths)):
        try:
            tables += _tables_in(files, path, settings, listing)
        except DataError as error:
            faults[path] = error
    likeliest_first = sorted(
        faults, key=lambda path: (not _must_be_read(path), not isinstance(faults[path], _NoCaptionsError))
    )
    if not tables:
        raise DataError(str(faults[likeliest_first[0]]))
    add_tables(listing, files, tables)
    unread = []
    reads_json = any(_suffix(table.path) == "json" for table in tables)
    for path in likeliest_first:
        fault = faults[path]
        names = fault.table if isinstance(fault, _NoCaptionsError) else None
        split = names and names.mark and names.mark.split
        is_withheld = split == "test"  # benchmarks publish their test pictures with no captions
        is_stray = _suffix(path) == "json" and not reads_json and not _NAMED_AS_CAPTIONS.search(last_part(path))
        if names and split and mark_named_in(listing, names):
            listing.notes.append(f"{path} lists the pictures of {split}.")
        elif _must_be_read(path) and not (is_withheld or is_stray):
            raise DataError(str(fault))
        else:
            unread.append(path)
    listing.notes += [f"{path} was not read: no pictures and captions were found in it." for path in unread[:_NAMED]]
    listing.notes += [f"Nor were {len(unread) - _NAMED:,} more files."] if len(unread) > _NAMED else []
    return tables


class _NoCaptionsError(DataError):
    """A table names pictures, and has no column of captions."""

    def __init__(self, message: str, table: Table) -> None:
        super().__init__(message)
        self.table = table


def _sheets(files: Files, path: str, settings: SourceSettings) -> Iterator[Sheet]:
    if path == QUERY:
        from . import query  # it imports DuckDB

        return query.sheets(files, path, settings)
    if _suffix(path) in _UNREAD:
        raise DataError(
            f"{files.root.path(path)} is of a kind that capmill does not read. Unpack it, or save it as .xlsx or CSV"
        )
    return READERS.get(_suffix(path), delimited.sheets)(files, path, settings)


def _tables_in(files: Files, path: str, settings: SourceSettings, listing: Listing) -> list[Table]:
    tables = [Table(path, sheet) for sheet in _sheets(files, path, settings) if sheet.header]
    if not tables:
        raise DataError(f"{files.root.path(path)} is empty. Was it cut short?")
    usable = [table for table in tables if not _fault(table, settings)]
    if not usable:
        likeliest = max(tables, key=lambda table: len(table.sheet.columns.used))
        names_pictures = likeliest.sheet.columns.image is not None and not likeliest.sheet.columns.captions
        message = files.root.path(_fault(likeliest, settings))
        raise _NoCaptionsError(message, likeliest) if names_pictures else DataError(message)
    listing.notes += [f"{table.name} was not read." for table in tables if _fault(table, settings)]
    return usable


def _fault(table: Table, settings: SourceSettings) -> str:
    header, columns = table.sheet.header, table.sheet.columns
    found = ", ".join(name[:40] for name in header[:30] if name)
    spares = [name for place, name in enumerate(header) if name and place not in columns.used]
    spare = shlex.quote(spares[0][:40]) if len(spares) == 1 else "NAME"
    for noun, named, missing in (
        ("image", settings.image_column, columns.image is None),
        ("caption", settings.caption_column, not columns.captions),
        ("split", settings.split_column, settings.split_column and columns.split is None),
        ("group", settings.group_column, settings.group_column and columns.group is None),
    ):
        if missing:
            lack = f"column {named}" if named else f"{noun} column"
            remedy = f"Name it with --set source.{noun}_column={spare}"
            return f"{table.name} has no {lack} (found: {found}). {remedy}. {QUERY_REMEDY}"
    return ""
