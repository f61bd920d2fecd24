"""Finds a picture's file by the name that a caption file gives it."""

import posixpath
import re
from collections import Counter, defaultdict
from functools import cached_property
from urllib.parse import unquote

from ..folder import Folder
from ..images import UnreadableError
from .files import (
    Files,
    coco_id,
    folder_of,
    is_absolute,
    is_address,
    is_picture,
    last_part,
    leads_outside,
    normal_name,
    without_suffix,
)
from .listing import Listing

_WINDOWS_DRIVE = re.compile(r"[A-Za-z]:/")
_LABEL_STUDIO_FILE = re.compile(r"(?:https?://[^/]+)?/data/local-files/?\?d=(.+)")
_LABEL_STUDIO_UPLOAD = re.compile(r"(?:/data/upload/\d+/)?([0-9a-f]{8}-([^/]+))")


def locate(listing: Listing, pictures: Files, dataset: Folder) -> None:
    """Gives each item its path, or the reason why it has none. Two spellings of one file become one picture."""
    finder = Finder(pictures, dataset)
    for item in listing.items.values():
        if item.path is None and item.examined is None:
            try:
                item.path = finder.find(item.file_name, item.folder, item.confined)
            except UnreadableError as error:
                item.examined = str(error)
    _locate_moved(listing, finder)
    owners = {}
    for image_id, item in list(listing.items.items()):
        if item.path and (owner := owners.setdefault(item.path, item)).file_name != item.file_name:
            owner.agree(listing.items.pop(image_id), item.path)
    if listing.lists_every_picture and (unnamed := [path for path in pictures.pictures if path not in owners]):
        listing.notes.append(f"Pictures that no row names were left out: {len(unnamed):,}, as {unnamed[0]!r}.")


def _locate_moved(listing: Listing, finder: "Finder") -> None:
    """Names often keep the folders of another computer. A file is taken only if nothing else could mean it."""
    lost = [item for item in listing.items.values() if item.path is None and not (item.confined or item.sample)]
    guesses = [finder.guess(item.file_name) for item in lost]
    claims = Counter(guesses + [item.path for item in listing.items.values()]) if lost else Counter()
    moved = [(item, path) for item, path in zip(lost, guesses, strict=True) if path and claims[path] == 1]
    for item, path in moved:
        item.path = path
        item.examined = None
    if moved:
        item, path = moved[0]
        listing.notes.append(
            f"Pictures found in another folder than their name says: {len(moved):,}, as {item.file_name!r} at {path!r}."
        )


class Finder:
    def __init__(self, files: Files, dataset: Folder) -> None:
        """Names start from `dataset`, which may be another folder than that of the files."""
        self.files = files
        self.dataset = dataset
        self._by_ending: dict[int, dict[str, list[str]]] = {}

    def find(self, name: str, folder: str = "", confined: bool = False) -> str:
        """The file whose path ends as `name` does. Letter case matters only to tell files apart.

        One below `folder` is preferred, and if `confined`, no other will do.
        """
        name = normal_name(name)
        direct = normal_name(posixpath.join(folder, name)) if folder and not is_absolute(name) else name
        if leads_outside(name):
            name = self._from_root(direct)
            found = [path for path in self._ending_in(name) if path.count("/") == name.count("/")]
        elif (beside := self.dataset.path(direct).removeprefix(f"{self.files.root}/")) in self.files.stats:
            return beside
        else:
            found = self._ending_in(direct) or self._ending_in(name) or self._with_lost_zeros(name)
            found = [path for path in found if f"/{folder}/" in f"/{path}"] or ([] if confined else found)
        if len(found) > 1:
            found = [path for path in found if f"/{normal_name(path)}".endswith(f"/{name}")] or found
        if not found:
            raise UnreadableError("the file is missing")
        return _choose([path for path in found if not self.files.stats[path].repeat] or found, name)

    def guess(self, name: str) -> str | None:
        """The one picture that has the longest ending of a name that `find` could not place."""
        for ending in self._endings(normal_name(name)):
            if found := [path for path in self._ending_in(ending) if not self.files.stats[path].repeat]:
                return found[0] if len(found) == 1 else None
        return None

    def _endings(self, name: str) -> list[str]:
        if upload := _LABEL_STUDIO_UPLOAD.fullmatch(unquote(name)):
            return [upload[1], upload[2]]  # as it is stored, and as it was before the upload
        if served := _LABEL_STUDIO_FILE.fullmatch(name):
            name = normal_name(unquote(served[1])).lstrip("/")
        if is_address(name) or name.startswith("../"):
            return []
        parts = name.split("/")
        # The bare name will not do if its folder is here and lacks the file, or may be a real folder elsewhere.
        shortest = 2 if is_absolute(name) or last_part(folder_of(name)).lower() in self._folders else 1
        return ["/".join(parts[-count:]) for count in range(min(len(parts), self._deepest), shortest - 1, -1)]

    def _from_root(self, name: str) -> str:
        root = self.files.root
        if not is_absolute(name):
            scheme, mark, place = self.dataset.path(name).rpartition("://")
            name = scheme + mark + posixpath.normpath(place)
        if name.startswith(root.url + "/"):
            return name[len(root.url) + 1 :]
        # The dataset was copied from a Windows computer, on which its folder had the same name.
        if _WINDOWS_DRIVE.match(name) and (inside := name.partition(f"/{root.name}/")[2]):
            return inside
        if is_address(name):
            raise UnreadableError("the name is an address: download the pictures, with img2dataset for instance")
        raise UnreadableError("the path leads outside the dataset; allow its folder with source.images")

    def _ending_in(self, name: str) -> list[str]:
        """There is an index for each depth of name, since 100,000 folders may each hold a `0.jpg`."""
        depth = name.count("/") + 1
        if depth not in self._by_ending:
            index = self._by_ending[depth] = defaultdict(list)
            for path in self.files.stats if depth <= self._deepest else ():
                ending = "/".join(_loosely(normal_name(path)).rsplit("/", depth)[-depth:])
                index[_alias(ending)].append(path)
                if is_picture(ending):
                    index[without_suffix(ending)].append(path)
        return self._by_ending[depth].get(_alias(_loosely(name)), [])

    def _with_lost_zeros(self, name: str) -> list[str]:
        """A spreadsheet turns the id 000123 into 123, and COCO's own ids lack the padding of its file names."""
        return self._by_number.get(coco_id(name) or name, []) if name.isdecimal() else []

    @cached_property
    def _deepest(self) -> int:
        return max((path.count("/") + path.count("\\") + 1 for path in self.files.stats), default=0)

    @cached_property
    def _folders(self) -> set[str]:
        return {last_part(folder_of(path)).lower() for path in self.files.pictures}

    @cached_property
    def _by_number(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self.files.pictures:
            index[coco_id(path) or without_suffix(last_part(path)).lstrip("0") or "0"].append(path)
        return index


def _loosely(name: str) -> str:
    """Word processors, and macOS in the names of screenshots, put in spaces that do not break."""
    return name.lower().replace("\xa0", " ").replace("\u202f", " ")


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
