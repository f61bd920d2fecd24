"""Reference captions for scoring, from any source that a build reads."""

import os
from typing import NamedTuple

from ..errors import DataError
from ..folder import Folder, Stat
from .files import Files
from .formats import read_listing
from .settings import SourceSettings
from .source import open_source


class Reference(NamedTuple):
    image_id: str  # the dataset's own id for the picture if it has one, and otherwise the one that a build gives
    file_name: str
    caption: str


def read_references(
    location: str | os.PathLike[str], settings: SourceSettings | None = None
) -> tuple[list[Reference], list[str]]:
    """The captions of a caption file or a dataset's folder, and a note of any left out. No picture is needed."""
    place = Folder.at(location)
    settings = settings or SourceSettings()
    if place.is_file() and not settings.query:
        # Its folder may be the user's whole home, so it is not walked.
        files = Files(place.parent, {place.name: Stat(place.size(""), "")}, settings)
        listing = read_listing(files, place.name, settings)
    else:
        listing = read_listing(open_source(place, settings).files, None, settings)
    references = [
        Reference(image_id if listing.coco else item.own_id or image_id, item.file_name, caption)
        for image_id, item in listing.items.items()
        for caption in item.captions
    ]
    first = f", as {listing.rejects[0].item}: {listing.rejects[0].reason}" if listing.rejects else ""
    if not references:
        raise DataError(f"{place} holds no reference captions{first}")
    listing.notes = [f"Rows of {place.name} that were left out: {len(listing.rejects):,}{first}."] if first else []
    listing.unknown_splits.clear()
    listing.note_counts()
    return references, listing.notes
