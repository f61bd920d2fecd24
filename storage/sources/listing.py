"""What every dataset reader gives, and the settings that they share."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import DataError
from .files import coco_id, normal_name

Split = str  # train, val, test or unassigned
_COCO_PATH = re.compile(r"(.*201[47]/)?(coco_[a-z]+\d{4}_)?000000\d{6}\.jpg", re.IGNORECASE)


@dataclass(frozen=True)
class SourceSettings:
    format: str | None = None  # found from the files' names unless set
    images: str | None = None  # the folder of pictures, if it is not inside the dataset's
    splits: tuple[str, ...] = ()  # split lists, a folder of them, or a Karpathy file; else found in the dataset
    image_column: str | None = None  # columns are found by their usual names unless set
    caption_column: str | None = None  # one name, or several with commas
    split_column: str | None = None
    group_column: str | None = None  # pictures with one value here are never split apart
    captions_only: bool = False  # no picture is looked for: for training on imported features
    encoding: str = "utf-8-sig"
    language: str = "en"
    val_share: float = 0.1  # these two apply only to a source with no splits of its own
    test_share: float = 0.1
    max_rejected: float = 0.1

    def __post_init__(self) -> None:
        if min(self.val_share, self.test_share) < 0 or self.val_share + self.test_share >= 1:
            raise ValueError("val_share and test_share must be 0 or more, and leave some images for train")
        if not 0 <= self.max_rejected <= 1:
            raise ValueError("max_rejected is a share, from 0 to 1")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"there is no encoding called {self.encoding}") from None


class Reject(NamedTuple):
    item: str
    stage: str
    reason: str


def ingest_reject(item: str, reason: str) -> Reject:
    """A name that is not valid Unicode is spelled with escapes, since Parquet could not hold it."""
    item, reason = (text.encode(errors="backslashreplace").decode() for text in (item, reason))
    return Reject(item, "ingest", reason)


@dataclass(slots=True)
class Item:
    """One picture, as the source describes it."""

    file_name: str
    captions: list[str] = field(default_factory=list)
    split: Split | None = None
    folder: str = ""  # settles which file is meant, where several have this name
    group: str | None = None  # pictures of one group are never split apart
    confined: bool = False  # the file is below `folder`, or is missing
    path: str | None = None  # where the reader met the file itself, and not just its name

    def agree(self, other: "Item", where: str) -> None:
        """Takes in another mention of this picture."""
        for noun, mine, theirs in (("split", self.split, other.split), ("group", self.group, other.group)):
            if mine and theirs and mine != theirs:
                raise DataError(
                    f"{where}: {other.file_name} is in the {noun} {theirs} here, and in {mine} before. Keep it in one"
                )
        self.split, self.group = self.split or other.split, self.group or other.group
        self.captions += other.captions


@dataclass
class Listing:
    items: dict[str, Item] = field(default_factory=dict)  # by image_id
    rejects: list[Reject] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    coco: bool = False
    lists_every_picture: bool = False  # so that one it leaves out is worth a note

    def add(self, item: Item, where: str) -> None:
        """For sources that know a picture only by its path."""
        image_id = normal_name(item.path or (f"{item.folder}/{item.file_name}" if item.confined else item.file_name))
        if _COCO_PATH.fullmatch(image_id):
            image_id, self.coco = coco_id(image_id) or image_id, True
        if (known := self.items.setdefault(image_id, item)) is not item:
            known.agree(item, where)

    def reject(self, item: str, reason: str) -> None:
        self.rejects.append(ingest_reject(item, reason))
