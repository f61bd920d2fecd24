"""A folder of pictures with no captions: for features, concepts and search alone."""

import re

from ..errors import DataError
from .files import QUERY_REMEDY, Files, last_part, normal_name
from .listing import Item, Listing
from .settings import SourceSettings

NOTICES = r"(readme|licen[cs]e|notice|copying|credits|citation)([ ._-].*)?"
# What cameras, photo editors and file browsers leave beside photographs.
_CLUTTER = r"desktop\.ini|.*\.(db|xmp|aae|thm|mov|mp4|m4v|avi|mts|dng|raw|cr2|cr3|nef|arw|raf|orf|rw2|psd)"
_HARMLESS = re.compile(f"{NOTICES}|{_CLUTTER}", re.IGNORECASE)
_NO_CAPTIONS = (
    "The source has no captions, so it gives features, concepts and search, but no training. "
    "If they lie beside this folder, give the folder that holds both."
)


def find(files: Files) -> list[str]:
    return files.pictures


def read(files: Files, paths: list[str], settings: SourceSettings) -> Listing:
    listing = Listing(notes=[_NO_CAPTIONS])
    for path in paths:
        listing.add(Item(normal_name(path), path=path), path)
    return listing


def check_none_were_meant(files: Files) -> None:
    """Any other file may be captions under a wrong name, or what was left when they were lost."""
    signs = [path for path in files.others if not _HARMLESS.fullmatch(last_part(path))]
    signs += [f"{name}/" for name in files.root.names() if name.lower() in ("annotations", "captions")]
    if signs:
        raise DataError(
            f"{files.root} holds no caption file that capmill recognises, but it does hold {', '.join(signs[:3])}. "
            "Give the caption file itself as the source, or go without captions with --set source.format=pictures. "
            f"{QUERY_REMEDY}"
        )
