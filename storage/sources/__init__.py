"""Readers of dataset layouts. A new one is a module with `find` and `read`, and a line in `FORMATS`."""

from dataclasses import dataclass
from typing import Protocol

from ..errors import DataError
from ..folder import Folder
from . import coco, flickr, karpathy
from .files import Files
from .listing import Listing, SourceSettings
from .splits import apply_lists


class Format(Protocol):
    def find(self, files: Files) -> list[str]:
        """The caption files of this format in a dataset, or none."""
        ...

    def read(self, files: Files, paths: list[str], settings: SourceSettings) -> Listing: ...


# The first that finds its files is taken.
FORMATS: dict[str, Format] = {"coco": coco, "flickr": flickr, "karpathy": karpathy}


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
    name, paths = _recognise(files, location.url[len(root.url) + 1 :], settings.format)
    listing = FORMATS[name].read(files, paths, settings)
    apply_lists(listing, files, paths, settings)
    if settings.images is None:
        return Source(listing, files)
    images = Folder.at(settings.images)
    if not images.exists():
        raise DataError(f"source.images names {images}, which does not exist")
    return Source(listing, Files(images, settings.encoding, skip))


def _recognise(files: Files, named: str, format: str | None) -> tuple[str, list[str]]:
    if named:
        return format or _format_of(files, named), [named]
    for name in [format] if format else FORMATS:
        if paths := FORMATS[name].find(files):
            return name, paths
    raise DataError(
        f"{files.root} holds no captions that capmill recognises: annotations/captions_*.json, dataset_*.json "
        "or a Flickr token file. Give the caption file itself as the source"
    )


def _format_of(files: Files, path: str) -> str:
    if not path.lower().endswith(".json"):
        return "flickr"
    return "karpathy" if '"sentences"' in files.text(path) else "coco"
