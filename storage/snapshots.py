"""A snapshot: the manifest of one finished build."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from .errors import DataError
from .schemas import ROWS_OF
from .shards import Shard

FORMAT = 2
MAX_SHRINK = 0.1  # the share of its images or captions that a store may lose unasked


class NewerError(DataError):
    """A later release wrote it, so it is not damaged."""


@dataclass(frozen=True)
class Table:
    kind: str  # its schema; the table's name differs only for a named feature set
    shards: tuple[Shard, ...]
    made_by: dict[str, Any] = field(default_factory=dict)  # all that changes the result; hashed, it names the folder
    imported: bool = False  # it cannot be remade, so no build replaces it

    @property
    def rows_of(self) -> str | None:
        """`images` or `captions`, if it has a row for each of theirs. A user's stage records which."""
        return ROWS_OF.get(self.kind) or self.made_by.get("rows_of")

    @property
    def keyed_by(self) -> str:
        """The column of `images` that its `key` holds. Imported features come with no picture to hash."""
        return "image_id" if self.imported else "key"


@dataclass(frozen=True)
class Snapshot:
    source: str  # the folder or caption file
    images_root: str  # what the `path` column of `images` starts from
    recipe: dict[str, Any]
    tables: dict[str, Table]
    notes: tuple[str, ...] = ()
    coco: bool = False  # the pictures are COCO's own, which some detectors were trained on
    # The fullest earlier snapshots since shrinking was last allowed. Format 1 did not record them.
    fuller: tuple[int, ...] | None = field(default=None, compare=False)
    number: int = field(default=0, compare=False)
    created: str = field(default="", compare=False)

    def count(self, name: str) -> int:
        return sum(shard.rows for shard in self.tables[name].shards)

    def to_json(self) -> bytes:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1).encode()

    @classmethod
    def from_json(cls, content: bytes, path: str) -> "Snapshot":
        return read_versioned(content, path, cls._from_fields)

    @classmethod
    def _from_fields(
        cls, tables: dict[str, Any], notes: list[str], fuller: list[int] | None = None, **fields: Any
    ) -> "Snapshot":
        read = {
            name: Table(**table | {"shards": tuple(Shard(**shard) for shard in table["shards"])})
            for name, table in tables.items()
        }
        return cls(**fields, tables=read, notes=tuple(notes), fuller=None if fuller is None else tuple(fuller))


def read_versioned[Record](content: bytes, path: str, make: Callable[..., Record]) -> Record:
    """A manifest or a run's record, once its format is known to be one that we read."""
    try:
        fields = json.loads(content)
        if (version := int(fields.pop("format"))) > FORMAT:
            raise NewerError(f"{path} has format {version}, and this capmill reads up to {FORMAT}. Upgrade capmill")
        return make(**fields)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DataError(f"{path} is damaged. Restore it from a copy, or move it out of the store") from None
