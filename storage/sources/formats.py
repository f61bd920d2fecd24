"""Recognises a dataset's layout, and has it read."""

from collections.abc import Callable
from typing import NamedTuple

from ..errors import DataError
from . import coco, flickr, pictures, sidecar, table, webdataset
from .files import QUERY_REMEDY, Files, is_picture
from .listing import Listing
from .settings import SourceSettings


class Format(NamedTuple):
    find: Callable[[Files], list[str]]  # the files of this format in a dataset, or none
    read: Callable[[Files, list[str], SourceSettings], Listing]


# The first that finds its files is taken. COCO's and Karpathy's are known by name, and read as any JSON is.
FORMATS = {
    "coco": Format(coco.find, table.read),
    "flickr": Format(flickr.find, flickr.read),
    "karpathy": Format(table.find_karpathy, table.read),
    "webdataset": Format(webdataset.find, webdataset.read),
    "table": Format(table.find, table.read),
    "sidecar": Format(sidecar.find, sidecar.read),
    "pictures": Format(pictures.find, pictures.read),
}


def read_listing(files: Files, caption_file: str | None, settings: SourceSettings) -> Listing:
    """What the caption files say. No picture is looked for yet."""
    if settings.format not in (None, *FORMATS):
        raise DataError(f"source.format is {settings.format!r}. The formats are: {', '.join(FORMATS)}")
    if settings.query:
        name, paths = "table", [table.QUERY]
    elif caption_file:
        name, paths = settings.format or _format_of(files, caption_file), [caption_file]
    else:
        name, paths = _recognise(files, settings.format)
    listing = FORMATS[name].read(files, paths, settings)
    listing.caption_files = sorted(files.opened) if settings.query else paths
    files.forget_json()
    if settings.group_column and not any(item.group for item in listing.items.values()):
        raise DataError(f"source.group_column is {settings.group_column}, but no picture in {files.root} has one")
    return listing


def _recognise(files: Files, format: str | None) -> tuple[str, list[str]]:
    for name in [format] if format else FORMATS:
        if paths := FORMATS[name].find(files):
            if name == "pictures" and not format:
                pictures.check_none_were_meant(files)
            return name, paths
    remedy = "Give a dataset's folder, or its caption file, as the source"
    if format or files.others:
        wanted = f"files of the format {format}" if format else "pictures, and no caption file that capmill knows"
        raise DataError(f"{files.root} holds no {wanted}. {remedy}. {QUERY_REMEDY}")
    raise DataError(f"{files.root} is empty. {remedy}")


def _format_of(files: Files, path: str) -> str:
    if is_picture(path):
        raise DataError(f"{files.root.path(path)} is one picture. Give its folder, or a caption file, as the source")
    if path.lower().endswith(".tar"):
        return "webdataset"
    return "flickr" if not table.is_structured(path) and flickr.is_token_file(files, path) else "table"
