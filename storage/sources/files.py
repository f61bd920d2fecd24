"""A dataset's files: listed once, then found by the names that captions give them."""

import posixpath
import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from functools import cached_property
from typing import Any

from ..errors import DataError
from ..folder import Folder
from ..images import SUFFIXES, UnreadableError
from .text import parse_json, read_text

MAX_TEXT_BYTES = 2 * 2**30
# Those that cannot be decoded count too, so that they are rejected and not overlooked.
_PICTURES = (*SUFFIXES, ".heic", ".heif", ".jxl")
_COCO_NAME = re.compile(r"(?:coco_[a-z]+\d{4}_)?(\d{12})(?:\.jpg)?", re.IGNORECASE)
_ABSOLUTE = re.compile(r"/|[A-Za-z][\w+]*:/")
_WINDOWS_DRIVE = re.compile(r"[A-Za-z]:/")


def normal_name(name: str) -> str:
    """One spelling for a path however it was typed: forward slashes, composed accents, no `./`."""
    name = unicodedata.normalize("NFC", name.strip()).replace("\\", "/")
    return posixpath.normpath(name) if "/" in name and "://" not in name else name


def coco_id(name: str) -> str | None:
    """The id in a COCO file name of either year."""
    match = _COCO_NAME.fullmatch(last_part(name))
    return str(int(match[1])) if match else None


def last_part(path: str) -> str:
    return path.rpartition("/")[2]


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def is_picture(name: str) -> bool:
    return name.lower().endswith(_PICTURES)


def leads_outside(name: str) -> bool:
    return name.startswith("../") or bool(_ABSOLUTE.match(name))


class Files:
    """Only what is listed here can be reached, so no name in a caption file leads out of the folder."""

    def __init__(self, root: Folder, encoding: str, skip: Folder | None = None, dataset: Folder | None = None) -> None:
        """Names start from `dataset`, if that is another folder than `root`."""
        self.root, self.encoding, self._dataset = root, encoding, dataset or root
        self.stats = root.walk(skip)
        self.pictures = sorted(filter(is_picture, self.stats))
        self.others = sorted(self.stats.keys() - self.pictures)
        self._by_ending: dict[int, dict[str, list[str]]] = {}

    def matching(self, pattern: str) -> list[str]:
        """Files no more than two folders down whose own name matches, in any letter case."""
        name = re.compile(pattern, re.IGNORECASE)
        return [path for path in self.others if path.count("/") <= 2 and name.fullmatch(last_part(path))]

    def has_pictures_in(self, folder: str) -> bool:
        after = bisect_left(self.pictures, f"{folder}/")
        return any(path.startswith(f"{folder}/") for path in self.pictures[after : after + 1])

    def checked(self, path: str) -> str:
        """The full path of a caption file that is within the limit."""
        if path not in self.stats:
            raise DataError(f"{self.root.path(path)} is hidden, or is inside the store. Rename or move it")
        if self.stats[path].size > MAX_TEXT_BYTES:
            raise DataError(f"{self.root.path(path)} is larger than the limit of 2 GiB. Split it into several")
        return self.root.path(path)

    def text(self, path: str) -> str:
        self.checked(path)
        return read_text(self.root, path, self.encoding)

    def json(self, path: str) -> Any:
        return parse_json(self.text(path), self.root.path(path))

    def opening(self, path: str) -> str:
        """How a file begins, which tells formats of one suffix apart."""
        try:
            with self.root.open(path) as file:
                return file.read(1024).decode(self.encoding, "ignore").lstrip("\ufeff \t\r\n")
        except PermissionError as error:
            raise DataError(f"{self.root.path(path)} cannot be read: {error.strerror}") from None

    def find(self, name: str, folder: str = "", confined: bool = False) -> str:
        """The file whose path ends as `name` does. Letter case matters only to tell files apart.

        One below `folder` is preferred, and if `confined`, no other will do.
        """
        name = normal_name(name)
        direct = normal_name(posixpath.join(folder, name)) if folder and not _ABSOLUTE.match(name) else name
        if leads_outside(name):
            name, folder, confined = self._from_root(direct), "", False
            found = [path for path in self._ending_in(name) if path.count("/") == name.count("/")]
        elif (beside := self._dataset.path(direct).removeprefix(f"{self.root}/")) in self.stats:
            return beside
        else:
            found = self._ending_in(direct) or self._ending_in(name) or self._with_lost_zeros(name)
        found = [path for path in found if f"/{folder}/" in f"/{path}"] or ([] if confined else found)
        if len(found) > 1:
            found = [path for path in found if f"/{normal_name(path)}".endswith(f"/{name}")] or found
        if not found:
            raise UnreadableError("the file is missing")
        return _choose(found, name)

    def _from_root(self, name: str) -> str:
        if not _ABSOLUTE.match(name):
            scheme, mark, place = self._dataset.path(name).rpartition("://")
            name = scheme + mark + posixpath.normpath(place)
        if name.startswith(self.root.url + "/"):
            return name[len(self.root.url) + 1 :]
        # The dataset was copied from a Windows computer, on which its folder had the same name.
        if _WINDOWS_DRIVE.match(name) and (inside := name.partition(f"/{self.root.name}/")[2]):
            return inside
        if name.lower().startswith(("http://", "https://")):
            raise UnreadableError("the name is an address: download the pictures, and name the files")
        raise UnreadableError("the path leads outside the dataset; allow its folder with source.images")

    def _ending_in(self, name: str) -> list[str]:
        """There is an index for each depth of name, since 100,000 folders may each hold a `0.jpg`."""
        depth = name.count("/") + 1
        if depth not in self._by_ending:
            index = self._by_ending[depth] = defaultdict(list)
            for path in self.stats if depth <= self._deepest else ():
                ending = "/".join(normal_name(path).lower().rsplit("/", depth)[-depth:])
                index[_alias(ending)].append(path)
                if is_picture(ending):
                    index[ending.rpartition(".")[0]].append(path)
        return self._by_ending[depth].get(_alias(name.lower()), [])

    def _with_lost_zeros(self, name: str) -> list[str]:
        """A spreadsheet turns the id 000123 into 123."""
        return self._by_number.get(name, []) if name.isdecimal() else []

    @cached_property
    def _deepest(self) -> int:
        return max((path.count("/") + path.count("\\") + 1 for path in self.stats), default=0)

    @cached_property
    def _by_number(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self.pictures:
            index[coco_id(path) or last_part(path).rpartition(".")[0].lstrip("0") or "0"].append(path)
        return index


def _alias(name: str) -> str:
    """COCO's 2014 and 2017 names for a picture are one."""
    number = "/" not in name and name.endswith(".jpg") and coco_id(name)
    return f"/{number}" if number else name


def _choose(found: list[str], name: str) -> str:
    """Of several files, the one whose folder holds all the others, as `images/` does `images/small/`."""
    if len(found) == 1 or _alias(name.lower()).startswith("/"):
        return min(found)
    first, *others = sorted(found, key=lambda path: (path.count("/"), path))
    above = posixpath.join(folder_of(first), "")
    if all(path.startswith(above) and path.count("/") > first.count("/") for path in others):
        return first
    raise UnreadableError(f"several files have this name: {', '.join([first, *others[:2]])}")
