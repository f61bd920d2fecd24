"""What every dataset reader gives, and the settings that they share."""

from dataclasses import dataclass, field
from typing import NamedTuple

Split = str  # train, val, test or unassigned


@dataclass(frozen=True)
class SourceSettings:
    format: str | None = None  # found from the files' names unless set
    images: str | None = None  # the folder of pictures, if it is not inside the dataset's
    splits: tuple[str, ...] = ()  # split lists, a folder of them, or a Karpathy file; else found in the dataset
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


@dataclass(slots=True)
class Item:
    """One picture, as the source describes it."""

    file_name: str
    captions: list[str] = field(default_factory=list)
    split: Split | None = None
    folder: str = ""  # settles which file is meant, where several have this name
    group: str | None = None  # pictures of one group are never split apart


@dataclass
class Listing:
    items: dict[str, Item] = field(default_factory=dict)  # by image_id
    rejects: list[Reject] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    coco: bool = False

    def reject(self, item: str, reason: str) -> None:
        self.rejects.append(Reject(item, "ingest", reason))
