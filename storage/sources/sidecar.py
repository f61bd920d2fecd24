"""Pictures that each have a text file beside them: `dog.jpg` and `dog.txt`, with one caption a line."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from .files import Files, last_part, normal_name
from .listing import Listing, SourceSettings
from .pictures import NOTICES, picture_at
from .splits import LIST_FILE

_SUFFIXES = (".txt", ".caption")
_NOT_CAPTIONS = re.compile(f"{NOTICES}|{LIST_FILE}", re.IGNORECASE)


def find(files: Files) -> list[str]:
    return sorted({text for _, texts in _pairs(files) for text in texts})


def read(files: Files, paths: list[str], settings: SourceSettings) -> Listing:
    listing, paths = Listing(), find(files)
    with ThreadPoolExecutor(16) as pool:
        contents = dict(zip(paths, (map if files.root.local else pool.map)(files.text, paths), strict=True))
    for path, texts in _pairs(files):
        item = picture_at(path)
        item.captions = [line.strip() for text in texts for line in contents[text].split("\n") if line.strip()]
        listing.add(item, path)
        if not item.captions:
            listing.reject(path, "its caption file is empty" if texts else "there is no .txt file beside it")
    for path in _text_files(files):
        if path not in contents and not _NOT_CAPTIONS.fullmatch(last_part(path)):
            listing.reject(path, "there is no picture of this name beside it")
    return listing


def _text_files(files: Files) -> list[str]:
    return [path for path in files.others if path.lower().endswith(_SUFFIXES)]


def _pairs(files: Files) -> Iterator[tuple[str, list[str]]]:
    """Each picture with its caption files. Letter case matters only to tell files apart."""
    by_stem: dict[str, list[str]] = {}
    for path in _text_files(files):
        by_stem.setdefault(_stem(path).lower(), []).append(path)
    for path in files.pictures:
        texts = by_stem.get(normal_name(path).lower()) or by_stem.get(_stem(path).lower(), [])
        yield path, [text for text in texts if _stem(text) in (_stem(path), normal_name(path))] or texts


def _stem(path: str) -> str:
    return normal_name(path).rpartition(".")[0]
