"""Lines of a name and a caption: Flickr's `name.jpg#0` and a tab, or `name.jpg: ` as people type it."""

import re

from ..errors import DataError
from .files import PICTURE_SUFFIXES, Files, is_picture, normal_name
from .listing import Item, Listing
from .settings import SourceSettings
from .split_names import caption_files_of_splits, mark_of_file
from .text import numbered_lines

# An editor may have turned the tab into spaces, and a spreadsheet into a comma or a semicolon, with quotes.
_LINE = re.compile(r'\s*"?([^\t]+?)#\d+"?(?:\s*[\t,;|]\s*|\s+|$)(.*)', re.DOTALL)
_FIRST_LINE = re.compile(r"[^\t,;|]+\.\w+#\d")
_NAME = rf"[^\t,;|:]+?(?:{'|'.join(map(re.escape, PICTURE_SUFFIXES))})"
_TYPED_LINE = re.compile(rf"\s*({_NAME})(?:\s*[:=]\s*| +[-\u2013\u2014] +| +(?=[^\s,;|]))(.*)", re.IGNORECASE)
_FORM = "`name.jpg#0`, a tab, and a caption"
_TITLE_LINES = 10
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def is_token_file(files: Files, path: str) -> bool:
    if re.search(r"\.token(\.\w+)?$", path, re.IGNORECASE):
        return True
    top = [line.strip() for line in files.text(path).lstrip().split("\n", _TITLE_LINES)[:_TITLE_LINES]]
    typed = [line for line in top if _TYPED_LINE.fullmatch(line) and not is_picture(re.split(r"[\t,;|]", line)[0])]
    return any(map(_FIRST_LINE.match, top)) or 2 * len(typed) > sum(map(bool, top))


def find(files: Files) -> list[str]:
    found = files.matching(r".*\.token(\.txt)?") or files.matching(r"captions?\.txt")
    found = found or caption_files_of_splits(files, "txt")
    found = [path for path in found if "lemma" not in path.lower() and is_token_file(files, path)]
    if len(found) > 1 and not all(map(mark_of_file, found)):
        raise DataError(f"{files.root} holds several token files ({', '.join(found)}). Give one as the source")
    return found


def read(files: Files, paths: list[str], settings: SourceSettings) -> Listing:
    listing = Listing(lists_every_picture=True)
    for path in paths:
        rows = _rows(files, path, listing)
        # Flickr's own files leave quotes bare. Only if every one is in a quoted field did a spreadsheet add them.
        escaped = all(_QUOTED.fullmatch(caption) for _, caption in rows if '"' in caption)
        mark = mark_of_file(path)
        for name, caption in rows:
            if escaped and '"' in caption:
                caption = caption[1:-1].replace('""', '"')
            item = Item(name, [caption], mark)
            if (known := listing.items.setdefault(normal_name(name), item)) is not item:
                known.agree(item, path)
    return listing


def _rows(files: Files, path: str, listing: Listing) -> list[tuple[str, str]]:
    rows = []
    lines = numbered_lines(files.text(path))
    is_numbered = ".token" in path.lower() or any(_FIRST_LINE.match(line) for _, line in lines[:_TITLE_LINES])
    form = _FORM if is_numbered else "`name.jpg: caption`"
    for number, line in lines:
        if match := (_LINE if is_numbered else _TYPED_LINE).fullmatch(line):
            rows.append((match[1].strip(), match[2].strip()))
        elif rows or number > _TITLE_LINES or any(map(is_picture, line.split())):
            listing.reject(f"{path}, line {number}", f"the line is not {form}")
        else:
            listing.notes.append(f"Line {number} of {path} was taken for a title.")
    if not rows:
        raise DataError(f"{files.root.path(path)} has no line like {form}")
    if all("\t" in caption for _, caption in rows):
        raise DataError(f"{files.root.path(path)} has a third column. Delete it, or add a header and save it as .tsv")
    return rows
