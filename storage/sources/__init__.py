"""Readers of dataset layouts. A new one is a module with `find` and `read`, and a line in `FORMATS`."""

from dataclasses import dataclass
from typing import Protocol

from ..errors import DataError
from ..folder import Folder
from . import coco, flickr, karpathy, pictures, sidecar, table, webdataset
from .files import Files, is_picture
from .listing import Listing, SourceSettings
from .splits import apply_lists


class Format(Protocol):
    def find(self, files: Files) -> list[str]:
        """The files of this format in a dataset, or none."""
        ...

    def read(self, files: Files, paths: list[str], settings: SourceSettings) -> Listing: ...


# The first that finds its files is taken.
FORMATS: dict[str, Format] = {
    "coco": coco,
    "flickr": flickr,
    "karpathy": karpathy,
    "webdataset": webdataset,
    "table": table,
    "sidecar": sidecar,
    "pictures": pictures,
}


@dataclass(frozen=True)
class Source:
    listing: Listing
    pictures: Files


def read_source(location: Folder, settings: SourceSettings, skip: Folder | None = None) -> Source:
    """`location` is a dataset's folder or its caption file. `skip` is a folder inside it to leave out."""
    if not location.exists():
        raise DataError(f"The source {location} does not exist. Give a dataset's folder or its caption file")
    if settings.format not in (None, *FORMATS):
        raise DataError(f"source.format is {settings.format!r}. The formats are: {', '.join(FORMATS)}")
    root = location.parent if location.is_file() else location
    if location.is_file() and root.name.lower() in ("annotations", "flickr8k_text"):
        root = root.parent
    files = Files(root, settings.encoding, skip)
    if named := location.url[len(root.url) + 1 :]:
        name, paths = settings.format or _format_of(files, named), [named]
    else:
        name, paths = _recognise(files, settings.format)
    listing = FORMATS[name].read(files, paths, settings)
    if settings.group_column and not any(item.group for item in listing.items.values()):
        raise DataError(f"source.group_column is {settings.group_column}, but no picture in {location} has one")
    apply_lists(listing, files, paths, settings)
    return Source(listing, _pictures(files, listing, settings, skip))


def _pictures(files: Files, listing: Listing, settings: SourceSettings, skip: Folder | None) -> Files:
    if settings.images is None:
        return files
    images = Folder.at(settings.images)
    images = images if images.exists() else files.root / settings.images
    if not images.exists() or images.is_file():
        raise DataError(f"source.images names {settings.images}, which is not a folder")
    if any(item.path for item in listing.items.values()):
        raise DataError(f"{files.root} holds its own pictures, and no file that names others. Unset source.images")
    return Files(images, settings.encoding, skip, files.root)


def _recognise(files: Files, format: str | None) -> tuple[str, list[str]]:
    for name in [format] if format else FORMATS:
        if paths := FORMATS[name].find(files):
            if name == "pictures" and not format:
                pictures.check_none_were_meant(files)
            return name, paths
    if format or files.others:
        wanted = f"files of the format {format}" if format else "pictures, and no caption file that capmill knows"
        raise DataError(f"{files.root} holds no {wanted}. Give a dataset's folder, or its caption file, as the source")
    raise DataError(f"{files.root} is empty. Give a dataset's folder, or its caption file, as the source")


def _format_of(files: Files, path: str) -> str:
    if is_picture(path):
        raise DataError(f"{files.root.path(path)} is one picture. Give its folder, or a caption file, as the source")
    if path.lower().endswith(".tar"):
        return "webdataset"
    if path.lower().endswith(".json") and not files.opening(path).startswith("["):
        return "karpathy" if '"sentences"' in files.text(path) else "coco"
    return "flickr" if flickr.is_token_file(files, path) else "table"
