"""Reference captions for scoring, from any source that a build reads."""

import os
from typing import NamedTuple

from ..folder import Folder
from . import read_source
from .listing import SourceSettings


class Reference(NamedTuple):
    image_id: str
    file_name: str
    caption: str


def read_references(
    location: str | os.PathLike[str], settings: SourceSettings | None = None
) -> tuple[list[Reference], list[str]]:
    """The captions of a caption file or a dataset's folder, and a note of any left out. No picture is needed."""
    listing = read_source(Folder.at(location), settings or SourceSettings()).listing
    references = [
        Reference(image_id, item.file_name, caption)
        for image_id, item in listing.items.items()
        for caption in item.captions
    ]
    return references, []
