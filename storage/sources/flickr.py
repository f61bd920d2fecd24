"""The token files of Flickr8k and Flickr30k: `name.jpg#0`, a tab, and the caption."""

import re

from ..errors import DataError
from .files import Files, is_picture, normal_name
from .listing import Item, Listing, SourceSettings
from .text import numbered_lines

# An editor may have turned the tab into spaces, and a spreadsheet into a comma or a semicolon, with quotes.
_LINE = re.compile(r'\s*"?([^\t]+?)#\d+"?(?:\s*[\t,;|]\s*|\s+|$)(.*)', re.DOTALL)
_FIRST_LINE = re.compile(r"[^\t,;|\r\n]+\.\w+#\d")
_FORM, _TITLE_LINES = "`name.jpg#0`, a tab, and a caption", 10
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def is_token_file(files: Files, path: str) -> bool:
    return bool(re.search(r"\.token(\.\w+)?$", path, re.IGNORECASE) or _FIRST_LINE.match(files.opening(path)))


def find(files: Files) -> list[str]:
    found = files.matching(r".*\.token(\.txt)?") or files.matching(r"captions?\.txt")
    found = [path for path in found if "lemma" not in path.lower() and is_token_file(files, path)]
    if len(found) > 1:
        raise DataError(f"{files.root} holds several token files ({', '.join(found)}). Give one as the source")
    return found


def read(files: Files, paths: list[str], settings: SourceSettings) -> Listing:
    listing = Listing(lists_every_picture=True)
    for path in paths:
        rows = _rows(files, path, listing)
        # Flickr's own files leave quotes bare. Only if every one is in a quoted field did a spreadsheet add them.
        escaped = all(_QUOTED.fullmatch(caption) for _, caption in rows if '"' in caption)
        for name, caption in rows:
            if escaped and '"' in caption:
                caption = caption[1:-1].replace('""', '"')
            listing.items.setdefault(normal_name(name), Item(name)).captions.append(caption)
    return listing


def _rows(files: Files, path: str, listing: Listing) -> list[tuple[str, str]]:
    rows = []
    for number, line in numbered_lines(files.text(path)):
        if match := _LINE.fullmatch(line):
            rows.append((match[1].strip(), match[2].strip()))
        elif rows or number > _TITLE_LINES or any(map(is_picture, line.split())):
            listing.reject(f"{path}, line {number}", f"the line is not {_FORM}")
        else:
            listing.notes.append(f"Line {number} of {path} was taken for a title.")
    if not rows:
        raise DataError(f"{files.root.path(path)} has no line like {_FORM}")
    if all("\t" in caption for _, caption in rows):
        raise DataError(f"{files.root.path(path)} has a third column. Delete it, or add a header and save it as .tsv")
    return rows
