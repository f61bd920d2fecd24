"""Pictures that each have their captions in a file beside them: `dog.jpg` with `dog.txt`, or with `dog.json`."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from .files import Files, last_part, normal_name, without_suffix
from .listing import Item, Listing
from .pictures import NOTICES
from .samples import describe
from .settings import SourceSettings
from .split_names import LIST_FILE
from .text import parse_json

_TEXT = (".txt", ".caption")
_NOT_CAPTIONS = re.compile(f"{NOTICES}|{LIST_FILE}", re.IGNORECASE)
# `captions/dog.txt` counts as beside `images/dog.jpg`.
_CAPTIONS_FOLDER = re.compile(r"(?<![^/])(caption|text)s?/")
_PICTURES_FOLDER = re.compile(r"(?<![^/])(image|img|photo|picture)s?/")
# A blank line, a heading, a bullet below other text, or a line that leads on to the next.
_PROSE = re.compile(r"\n\s*\n|^(#+ |\*\*)|\n *[-*•] |[:,;] *\n", re.MULTILINE)


def find(files: Files) -> list[str]:
    return sorted({path for paths in beside(files, (*_TEXT, ".json")).values() for path in paths})


def beside(files: Files, suffixes: tuple[str, ...] = _TEXT) -> dict[str, list[str]]:
    """For each picture that has any, its files with these suffixes. Letter case matters only to tell files apart."""
    by_stem: dict[str, list[str]] = {}
    for path in files.others:
        if path.lower().endswith(suffixes):
            by_stem.setdefault(_stem(path).lower(), []).append(path)
    apart = {
        _CAPTIONS_FOLDER.sub("*/", stem): paths for stem, paths in by_stem.items() if _CAPTIONS_FOLDER.search(stem)
    }
    pairs = {}
    for path in files.pictures if by_stem else ():
        stem = _stem(path).lower()
        found = by_stem.get(normal_name(path).lower()) or by_stem.get(stem)
        if found := found or apart.get(_PICTURES_FOLDER.sub("*/", stem)):
            pairs[path] = [other for other in found if _stem(other) in (_stem(path), normal_name(path))] or found
    return pairs


def read(files: Files, paths: list[str], settings: SourceSettings) -> Listing:
    listing = Listing()
    texts, records = beside(files), beside(files, (".json",))
    paths = [path for pairs in (texts, records) for found in pairs.values() for path in found]
    with ThreadPoolExecutor(16) as pool:
        read_texts = (map if files.root.local else pool.map)(files.text, paths)
        contents = dict(zip(paths, files.counted("caption files", read_texts, len(paths)), strict=True))
    per = settings.caption_per or _caption_per(contents[path].strip() for found in texts.values() for path in found)
    divided = 0
    for picture in files.pictures:
        item = Item(normal_name(picture), path=picture)
        own = [contents[path].strip() for path in texts.get(picture, ())]
        for path in records.get(picture, ())[:1]:
            record = parse_json(contents[path].strip() or "{}", files.root.path(path))
            item.sample = isinstance(record, dict) and "key" in record  # img2dataset wrote it
            describe(item, "\n".join(own), record, path, listing, settings)
        if item.sample:
            item.file_name = last_part(item.file_name)
        elif any(own) and not (settings.caption_column and item.captions):
            parts = own if per == "file" else [line.strip() for text in own for line in text.split("\n")]
            item.captions = [part for part in parts if part]
            divided += any("\n" in text for text in own)
        listing.add(item, picture, picture)
        if not item.captions:
            listing.reject(picture, "its caption file is empty" if own else "there is no .txt file beside it")
    for path in files.others:
        if path.lower().endswith(_TEXT) and path not in contents and not _NOT_CAPTIONS.fullmatch(last_part(path)):
            listing.reject(path, "there is no picture of this name beside it")
    if divided and not settings.caption_per:
        other = "line" if per == "file" else "file"
        listing.notes.append(f"Each {per} of text is one caption. If that is wrong, set source.caption_per={other}.")
    return listing


def _caption_per(texts: Iterable[str]) -> str:
    """One answer for the dataset, from most of the files that have several lines."""
    votes = [_is_prose(text) for text in texts if "\n" in text]
    return "file" if 2 * sum(votes) >= len(votes) > 0 else "line"


def _is_prose(text: str) -> bool:
    """Paragraphs, or sentences that were wrapped: as against a list of whole captions."""
    lines = [line.strip() for line in text.split("\n")]
    breaks = [(before, after) for before, after in pairwise(lines) if before[-1:].isalnum() and after[:1].islower()]
    is_wrapped = text[0].isupper() and text[-1] in ".!?" and bool(breaks)
    return is_wrapped or bool(_PROSE.search(text))


def _stem(path: str) -> str:
    return without_suffix(normal_name(path))
