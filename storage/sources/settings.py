"""The settings of a source. A build hands them down to the readers, which change none."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SourceSettings:
    format: str | None = None  # found from the files unless set
    query: str | None = None  # DuckDB SQL over the source's files that gives image, caption and, if wanted, split
    images: str | None = None  # the folder of pictures, if it is not inside the dataset's
    splits: tuple[str, ...] = ()  # split lists, a folder of them, or a Karpathy file; else found in the dataset
    image_column: str | None = None  # columns are found by their names and values unless set
    caption_column: str | None = None  # one name, or several with commas
    split_column: str | None = None
    group_column: str | None = None  # pictures with one value here are never split apart
    caption_per: str | None = None  # `line` or `file`, in text files beside pictures; found from them unless set
    captions_only: bool = False  # no picture is looked for: for training on imported features
    follow_links: bool = False  # read caption files that are links to places outside the dataset
    encoding: str = "utf-8-sig"  # of files that are neither UTF-8 nor UTF-16
    language: str = "en"
    val_share: float = 0.1  # each of these two applies only if the source marks no such split
    test_share: float = 0.1
    max_rejected: float = 0.1

    def __post_init__(self) -> None:
        if min(self.val_share, self.test_share) < 0 or self.val_share + self.test_share >= 1:
            raise ValueError("val_share and test_share must be 0 or more, and leave some images for train")
        if not 0 <= self.max_rejected <= 1:
            raise ValueError("max_rejected is a share, from 0 to 1")
        if self.caption_per not in (None, "line", "file"):
            raise ValueError("caption_per is line or file")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"there is no encoding called {self.encoding}") from None
