"""What every dataset reader gives."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import DataError
from ..images import Examined
from .files import coco_id, normal_name

Split = str  # train, val, test or unassigned
_COCO_PATH = re.compile(r"(.*201[47]/)?(coco_[a-z]+\d{4}_)?000000\d{6}\.jpg", re.IGNORECASE)


class Reject(NamedTuple):
    item: str
    stage: str
    reason: str


def ingest_reject(item: str, reason: str) -> Reject:
    """A name that is not valid Unicode is spelled with escapes, since Parquet could not hold it."""
    item, reason = (text.encode(errors="backslashreplace").decode() for text in (item, reason))
    return Reject(item, "ingest", reason)


class Mark(NamedTuple):
    """A source's word on a picture's split."""

    split: Split
    where: str
    stated: bool = False  # by a column or a list, and not by the name of a file or folder

    @property
    def gives_way(self) -> bool:
        """Datasets keep in `train/` or `train.csv` whatever they have not divided yet."""
        return self.split == "unassigned" or (self.split == "train" and not self.stated)


@dataclass(slots=True)
class Item:
    """One picture, as the source describes it."""

    file_name: str
    captions: list[str] = field(default_factory=list)
    mark: Mark | None = None
    group: str | None = None  # pictures of one group are never split apart
    folder: str = ""  # settles which file is meant, where several have this name
    confined: bool = False  # the file is below `folder`, or is missing
    path: str | None = None  # once the file itself has been met, and not just its name
    examined: Examined | str | None = None  # once its bytes have been read: what was found, or why it is unusable
    sample: bool = False  # its name is only a key, so another sample with the same bytes is the same picture
    own_id: str | None = None  # what the dataset's own tools call it, if that is not its name

    @property
    def split(self) -> Split | None:
        return self.mark.split if self.mark else None

    def declare(self, mark: Mark | None) -> None:
        """Takes in a word on its split from another kind of place. Two that disagree are an error."""
        if mark is None or (self.mark and mark.gives_way):
            return
        if self.mark is None or self.mark.gives_way:
            self.mark = mark
        self._check_agrees(mark)

    def agree(self, other: "Item", where: str) -> None:
        """Takes in another row for this picture."""
        if self.group and other.group and self.group != other.group:
            raise DataError(
                f"{where}: {other.file_name} is in the group {other.group} here, and in {self.group} before. "
                "Keep it in one"
            )
        if other.mark and self.split not in (None, "unassigned") and other.split != "unassigned":
            self._check_agrees(other.mark)
        elif other.mark and other.split != "unassigned":
            self.mark = other.mark
        self.mark = self.mark or other.mark
        self.group = self.group or other.group
        self.captions += other.captions

    def _check_agrees(self, mark: Mark) -> None:
        if self.mark and self.mark.split != mark.split:
            raise DataError(
                f"{self.file_name} is {self.mark.split} in {self.mark.where} and {mark.split} in {mark.where}. "
                "Keep it in one split"
            )


@dataclass
class Listing:
    items: dict[str, Item] = field(default_factory=dict)  # by image_id
    rejects: list[Reject] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    caption_files: list[str] = field(default_factory=list)
    coco: bool = False
    lists_every_picture: bool = False  # so that one it leaves out is worth a note
    exact_train: bool = False  # a benchmark's own train split, from which no test split is taken
    flagged: int = 0  # captions that the source itself says are unfit
    unknown_splits: Counter[str] = field(default_factory=Counter)  # rows, by the split that they name

    def add(self, item: Item, where: str, name: str | None = None) -> str:
        """Returns its image_id: COCO's number, or else `name`, which is the picture's own unless given."""
        image_id = normal_name(name or item.file_name)
        if _COCO_PATH.fullmatch(image_id):
            image_id = coco_id(image_id) or image_id
            self.coco = True
        if (known := self.items.setdefault(image_id, item)) is not item:
            known.agree(item, where)
        return image_id

    def reject(self, item: str, reason: str) -> None:
        self.rejects.append(ingest_reject(item, reason))

    def note_counts(self) -> None:
        if self.flagged:
            self.notes.append(f"Captions that the source flags as unfit were left out: {self.flagged:,}.")
        if self.unknown_splits:
            commonest = ", ".join(f"{name!r} ({count:,})" for name, count in self.unknown_splits.most_common(5))
            self.notes.append(
                f"{self.unknown_splits.total():,} rows are unassigned, since their split is not train, val or test: "
                f"{commonest}."
            )
