"""A source's files, listed but not yet read."""

from dataclasses import dataclass

from ..errors import DataError
from ..folder import Folder
from ..model_written import model_written
from .files import Files, Progress, no_progress
from .settings import SourceSettings
from .splits import SplitList, named_lists


@dataclass(frozen=True)
class Source:
    files: Files
    pictures: Files  # the same, unless `source.images` names another folder
    caption_file: str | None  # among `files`, if the source was given as one file
    split_lists: list[SplitList]  # those that `source.splits` names


def open_source(
    location: Folder, settings: SourceSettings, skip: Folder | None = None, progress: Progress = no_progress
) -> Source:
    """`location` is a dataset's folder or its caption file. `skip` is a folder inside it to leave out."""
    if not location.exists():
        raise DataError(f"The source {location} does not exist. Give a dataset's folder or its caption file")
    root = location
    if location.is_file():
        root = location.parent
        if root.name.lower() in ("annotations", "flickr8k_text"):
            root = root.parent
    stats = root.walk(skip)
    caption_file = location.url[len(root.url) + 1 :] or None
    # A model's descriptions may have been exported into the dataset. They are never taken for its captions.
    for path in model_written(root, stats):
        if path == caption_file:
            raise DataError(f"{location} was written by a model, and is not read as captions until it is edited")
        stats.pop(path, None)
    files = Files(root, stats, settings, progress)
    pictures = files
    if settings.images is not None:
        folder = Folder.at(settings.images)
        folder = folder if folder.exists() else root / settings.images
        if not folder.exists() or folder.is_file():
            raise DataError(f"source.images names {settings.images}, which is not a folder")
        pictures = Files(folder, folder.walk(skip), settings, progress)
    return Source(files, pictures, caption_file, named_lists(root, settings))
