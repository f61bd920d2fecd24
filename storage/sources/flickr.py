"""The token files of Flickr8k and Flickr30k: `name.jpg#0`, a tab, and the caption."""

import re

from ..errors import DataError
from .files import Files, normal_name, numbered_lines
from .listing import Item, Listing, SourceSettings

# An editor may have turned the tab into spaces, and a spreadsheet into a comma or a semicolon, with quotes.
_LINE = re.compile(r'\s*"?(.+?)#\d+"?(?:\s*[\t,;|]\s*|\s+|$)(.*)', re.DOTALL)
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def find(files: Files) -> list[str]:
    found = [path for path in files.matching(r".*\.token(\.txt)?") if "lemma" not in path.lower()]
    if len(found) > 1:
        raise DataError(f"{files.root} holds several token files ({', '.join(found)}). Give one as the source")
    return found


def read(files: Files, paths: list[str], settings: SourceSettings) -> Listing:
    listing = Listing()
    for path in paths:
        lines = [(number, _LINE.fullmatch(line)) for number, line in numbered_lines(files.text(path))]
        rows = [(match[1], match[2].strip()) for _, match in lines if match]
        if not rows:
            raise DataError(f"{files.root.path(path)} has no line like `name.jpg#0`, a tab, and a caption")
        for number, match in lines:
            if not match:
                listing.reject(f"{path}, line {number}", "the line is not `name.jpg#0`, a tab, and a caption")
        # Flickr's own files leave quotes bare. Only if every one is in a quoted field did a spreadsheet add them.
        escaped = all(_QUOTED.fullmatch(caption) for _, caption in rows if '"' in caption)
        for name, caption in rows:
            if escaped and '"' in caption:
                caption = caption[1:-1].replace('""', '"')
            listing.items.setdefault(normal_name(name), Item(name)).captions.append(caption)
    return listing
