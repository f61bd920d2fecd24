"""A user's own stage, which fills a table of its own."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from ...models import user_code
from ...models.errors import ModelError
from ...storage.schemas import SCHEMAS
from ...storage.views import BUILT_IN_VIEWS
from ..build.step import ComputeSettings, Model, Step, load_once

_IDENTIFIER = re.compile(r"[a-z][a-z0-9_]*")
_JOINED_ON = {"key", "image_id", "caption_id"}


@dataclass(frozen=True)
class OwnSettings:
    reference: str  # module:Class


class Stage(Step[OwnSettings]):
    """Subclass it with `table`, `columns` and `compute`. The table becomes an SQL view of the same name."""

    table: ClassVar[str]
    columns: ClassVar[Mapping[str, pa.DataType]]
    version: ClassVar[str | None] = None  # rows are computed again when it changes; unless set, when the file does

    settings_class = OwnSettings
    reads = "images"
    shard_rows = 1024
    batches = (32, 32)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.kind = cls.stage = getattr(cls, "table", "")

    def prepare(self) -> None:
        """Runs once in each process that has work to do: load a model here."""

    @abstractmethod
    def compute(self, batch: list[Any]) -> Mapping[str, Any]:
        """From pictures, or captions, to each column's values. Raise `UnreadableError` for an item that is unusable."""

    @property
    def schema(self) -> pa.Schema:
        return pa.schema({"key": pa.string(), **self.columns})

    @property
    def made_by(self) -> dict[str, Any]:
        return {
            "stage": self.settings.reference,
            "rows_of": self.rows_of,
            "columns": {name: str(kind) for name, kind in self.columns.items()},
            "revision": self.revision,
        }

    @property
    def uses_torch(self) -> bool:
        return False

    def find_revision(self) -> str:
        return user_code.revision_of(type(self))

    def load(self, compute: ComputeSettings) -> Model:
        ready = load_once(_prepared, type(self), self.settings, self.revision)

        def checked(items: Any) -> Mapping[str, Any]:
            batch = list(items)
            columns = ready.compute(batch)
            lengths = {name: len(values) for name, values in columns.items()}
            if lengths != dict.fromkeys(self.columns, len(batch)):
                raise ModelError(
                    f"{self.settings.reference} must give {', '.join(self.columns)} for each of {len(batch)} items, "
                    f"and gave these numbers of values: {lengths}"
                )
            return columns

        return checked


def own_stage(reference: str) -> Stage:
    found = user_code.load(reference, Stage)
    names = [found.kind, *getattr(found, "columns", ())]
    if len(names) < 2 or not all(map(_IDENTIFIER.fullmatch, names)):
        raise ModelError(f"{reference} needs a `table` and `columns`, with names of a-z, 0-9 and _")
    taken = {found.kind} & {*SCHEMAS, *BUILT_IN_VIEWS} | _JOINED_ON.intersection(found.columns)
    if taken:
        raise ModelError(f"{reference} uses the name {taken.pop()}, which is capmill's. Choose another")
    if found.reads not in ("images", "captions"):
        raise ModelError(f'{reference} has reads = {found.reads!r}. Use "images" or "captions"')
    return found(OwnSettings(reference))  # pyright: ignore[reportAbstractUsage]


def _prepared(kind: type[Stage], settings: OwnSettings, revision: str | None) -> Stage:
    stage = kind(settings, revision=revision)
    stage.prepare()
    return stage
