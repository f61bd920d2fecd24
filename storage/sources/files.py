"""A dataset's files: listed once, then found by the names that captions give them."""

import json
import posixpath
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from typing import Any

from ..errors import DataError
from ..folder import Folder
from ..images import UnreadableError

MAX_TEXT_BYTES = 2 * 2**30
_COCO_NAME = re.compile(r"(?:coco_[a-z]+\d{4}_)?(\d{12})(?:\.jpg)?", re.IGNORECASE)


def normal_name(name: str) -> str:
    """One spelling for a path however it was typed: forward slashes, composed accents, no `./`."""
    name = unicodedata.normalize("NFC", name.strip()).replace("\\", "/")
    return posixpath.normpath(name) if "/" in name else name


def coco_id(name: str) -> str | None:
    """The id in a COCO file name of either year."""
    match = _COCO_NAME.fullmatch(name.rpartition("/")[2])
    return str(int(match[1])) if match else None


class Files:
    """Only what is listed here can be reached, so no name in a caption file leads out of the folder."""

    def __init__(self, root: Folder, encoding: str, skip: Folder | None = None) -> None:
        self.root, self.encoding = root, encoding
        self.stats = root.walk(skip)

    def matching(self, pattern: str) -> list[str]:
        """Files no more than two folders down whose own name matches, in any letter case."""
        name = re.compile(pattern, re.IGNORECASE)
        return sorted(path for path in self._documents if name.fullmatch(path.rpartition("/")[2]))

    def text(self, path: str) -> str:
        if self.stats[path].size > MAX_TEXT_BYTES:
            raise DataError(f"{self.root.path(path)} is larger than the limit of 2 GiB. Split it into several")
        return read_text(self.root, path, self.encoding)

    def json(self, path: str) -> Any:
        return parse_json(self.text(path), self.root.path(path))

    def find(self, name: str, folder: str = "") -> str:
        """The file whose path ends as `name` does. Letter case matters only to tell files apart."""
        name = normal_name(name)
        if name.startswith(self.root.url + "/"):
            name = name[len(self.root.url) + 1 :]
        if not folder and name in self.stats:
            return name
        if name.startswith(("/", "../")) or re.match(r"[A-Za-z]+:/", name):
            raise UnreadableError("the path leads outside the dataset; allow its folder with source.images")
        same_name = self._by_name.get(_name_key(name), [])
        found = [path for path in same_name if f"/{normal_name(path)}".lower().endswith(f"/{name.lower()}")]
        if coco_id(name) and same_name and "/" not in name and name.lower().endswith(".jpg"):
            return min(found or same_name)  # COCO's 2014 and 2017 folders hold the same pictures
        for preferred in (f"/{folder}/{name}", f"/{name}"):
            found = [path for path in found if f"/{normal_name(path)}".endswith(preferred)] or found
        if name in found and len(found) > 1:
            return name
        if len(found) > 1:
            raise UnreadableError(f"several files have this name: {', '.join(sorted(found)[:3])}")
        if not found:
            raise UnreadableError("the file is missing")
        return found[0]

    @cached_property
    def _documents(self) -> list[str]:
        return [path for path in self.stats if not path.endswith(".jpg") and path.count("/") <= 2]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self.stats:
            index[_name_key(normal_name(path))].append(path)
        return index


def _name_key(name: str) -> str:
    last = name.rpartition("/")[2].lower()
    return (last.endswith(".jpg") and coco_id(last)) or last


def read_text(folder: Folder, path: str, encoding: str) -> str:
    content = folder.read(path)
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{folder.path(path)}, line {line}, is not {encoding.removesuffix('-sig')} text. "
            "Save it as UTF-8, or name its encoding with --set source.encoding=cp1252"
        ) from None


def parse_json(text: str, path: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise DataError(f"{path}, line {error.lineno}, is not JSON: {error.msg}. Was the file cut short?") from None


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that hold something. `str.splitlines` would also break at separators inside a caption."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip(" \t,;")]
