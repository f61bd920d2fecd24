"""A dataset's files, listed once, and the names that they go by."""

import posixpath
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import DataError
from ..folder import Folder, Stat
from ..images import SUFFIXES
from .settings import SourceSettings
from .text import decode, json_values

MAX_TEXT_BYTES = 2 * 2**30
QUERY_REMEDY = "For any other layout, set source.query to SQL that gives image and caption"
# Those that cannot be decoded count too, so that they are rejected and not overlooked.
PICTURE_SUFFIXES = (*SUFFIXES, ".jxl")
_REPORTS = 1000  # of progress, about, however many files there are
_COCO_NAME = re.compile(r"(?:coco_[a-z]+\d{4}_)?(\d{12})(?:\.jpg)?", re.IGNORECASE)
_ABSOLUTE = re.compile(r"/|[A-Za-z][\w+]*:/")
_HUB_SNAPSHOT = re.compile(r"(.+)/snapshots/[0-9a-f]{40}/.+")
# Is told what is being read, how many of those are done, and of how many.
type Progress = Callable[[str, int, int], None]


def no_progress(things: str, done: int, total: int) -> None:
    return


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


def without_suffix(path: str) -> str:
    return path.rpartition(".")[0]


def stem_of(name: str) -> str:
    """A picture's name with neither folder nor suffix."""
    last = last_part(name)
    return without_suffix(last) if is_picture(last) else last


def is_picture(name: str) -> bool:
    return name.lower().endswith(PICTURE_SUFFIXES)


def is_address(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def is_absolute(name: str) -> bool:
    return bool(_ABSOLUTE.match(name))


def leads_outside(name: str) -> bool:
    return name.startswith("../") or is_absolute(name)


class Files:
    """Only what is listed here can be reached, so no name in a caption file leads out of the folder."""

    def __init__(
        self, root: Folder, stats: dict[str, Stat], settings: SourceSettings, progress: Progress = no_progress
    ) -> None:
        self.root = root
        self.stats = stats
        self.progress = progress
        self.encoding = settings.encoding
        self.follow_links = settings.follow_links
        listed = sorted(path for path, stat in stats.items() if not stat.repeat)
        self.pictures = list(filter(is_picture, listed))
        self.others = [path for path in listed if not is_picture(path)]
        # What was learnt by reading whole archives, by archive and stamp: in earlier builds, and in this one.
        self.remembered: dict[str, Any] = {}
        self.learnt: dict[str, Any] = {}
        self.opened: set[str] = set()
        self._last_parsed: dict[str, list[tuple[int, Any]]] = {}

    def counted[Item](self, things: str, items: Iterable[Item], total: int) -> Iterator[Item]:
        """Gives the items, and tells the progress of each once it is done. One alone is not worth a count."""
        if total < 2:
            yield from items
            return
        self.progress(things, 0, total)
        step = max(1, total // _REPORTS)
        for done, item in enumerate(items, start=1):
            yield item
            if done % step == 0 or done == total:
                self.progress(things, done, total)

    def matching(self, pattern: str) -> list[str]:
        """Files no more than two folders down whose own name matches, in any letter case."""
        name = re.compile(pattern, re.IGNORECASE)
        return [path for path in self.others if path.count("/") <= 2 and name.fullmatch(last_part(path))]

    def has_pictures_in(self, folder: str) -> bool:
        after = bisect_left(self.pictures, f"{folder}/")
        return any(path.startswith(f"{folder}/") for path in self.pictures[after : after + 1])

    def may_read(self, path: str) -> bool:
        """A dataset from a stranger may link to the user's private files, whose text must not reach the store."""
        if not self.stats[path].outside or self.follow_links:
            return True
        file = Path(self.root.path(path))
        if not file.is_symlink():
            return self.has_pictures_in(folder_of(path))  # a linked folder of pictures brings its own captions
        # In the Hugging Face cache, every file of a dataset is a link into its `blobs`.
        snapshot = _HUB_SNAPSHOT.fullmatch(file.as_posix())
        return snapshot is not None and file.resolve().parent == Path(snapshot[1], "blobs")

    @contextmanager
    def reading(self, path: str) -> Iterator[str]:
        """Every file that captions come from is read inside this. It yields the full path, for messages."""
        where = self.root.path(path)
        if path not in self.stats:
            raise DataError(f"{where} is hidden, or is inside a store. Rename or move it")
        if not self.may_read(path):
            raise DataError(
                f"{where} is reached by a link that leads out of the dataset. Copy it in, "
                "or if the link is your own, set source.follow_links=true"
            )
        self.opened.add(path)
        try:
            yield where
        except (PermissionError, FileNotFoundError) as error:
            raise DataError(f"{where} cannot be read: {error.strerror or 'it has gone'}") from None

    def content(self, path: str) -> bytes:
        with self.reading(path) as where:
            if self.stats[path].size > MAX_TEXT_BYTES:
                raise DataError(f"{where} is larger than the limit of 2 GiB. Split it into several")
            return self.root.read(path)

    def text(self, path: str) -> str:
        return decode(self.content(path), self.root.path(path), self.encoding)

    def json_values(self, path: str) -> list[tuple[int, Any]]:
        """With their lines. The last file's are kept, since one reader looks at a file before another reads it."""
        if path not in self._last_parsed:
            self.forget_json()
            self._last_parsed[path] = json_values(self.text(path), self.root.path(path))
        return self._last_parsed[path]

    def forget_json(self) -> None:
        self._last_parsed = {}

    def once(self, path: str, question: str, read: Callable[[], Any]) -> Any:
        """What `read` finds in an archive, as JSON can hold it. An archive that has not changed is not read again."""
        name = f"{path} {self.stats[path].size} {self.stats[path].stamp} {question}"
        self.learnt[name] = self.remembered[name] if name in self.remembered else read()
        return self.learnt[name]
