"""The one step interface. A step maps pictures or captions to rows, and the build does all the rest."""

import gc
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self
from weakref import WeakValueDictionary, ref

import pyarrow as pa

from ...storage.keys import fingerprint
from ...storage.schemas import SCHEMAS
from ...storage.snapshots import Table
from ...storage.store import Store
from ..settings import from_dict, to_dict

if TYPE_CHECKING:
    from ...models.device import Hardware

# From a batch of captions or of keys, or an iterator of pictures, to columns with a value for each.
Model = Callable[[Any], Mapping[str, Any]]
# Is told what is under way, how much of it is done, and of how much.
Report = Callable[[str, int, int], None]


def no_report(name: str, done: int, total: int) -> None:
    return


@dataclass(frozen=True)
class ComputeSettings:
    """How the work is done. None of this changes a result, so a store neither keys on it nor remembers it."""

    device: str = "auto"
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    compile: bool = False  # torch.compile in training; off until it has been measured on a GPU
    graphs: bool = False  # CUDA graphs in training; likewise
    batch: int | None = None  # each step has its own for a CPU and for a GPU
    shard_rows: int | None = None
    cluster: str | None = None  # Dask: a number of local workers, `gpus` for one each, or a scheduler's address

    def __post_init__(self) -> None:
        if any(count is not None and count < 1 for count in (self.batch, self.shard_rows)):
            raise ValueError("batch and shard_rows must be 1 or more")
        if self.cluster is not None and not re.fullmatch(r"[1-9]\d{0,2}|gpus|\w+://.+", self.cluster):
            raise ValueError("cluster must be a number of workers, gpus, or an address such as tcp://host:8786")

    def hardware(self) -> "Hardware":
        from ...models.device import Hardware

        return Hardware.choose(self.device, self.precision, self.compile, self.graphs)


@dataclass(frozen=True)
class Step[Settings](ABC):
    settings: Settings
    suffix: str = ""  # of the table's name, for a named feature set
    revision: str | None = None  # of the weights

    settings_class: ClassVar[Any]
    kind: ClassVar[str]  # the schema that it fills
    stage: ClassVar[str]
    reads: ClassVar[Literal["images", "captions", "keys"]]  # keys of pictures, to look up in the tables that it needs
    shard_rows: ClassVar[int]
    batches: ClassVar[tuple[int, int]]  # on a CPU core, and on a GPU

    @classmethod
    def that_made(cls, made_by: Mapping[str, Any]) -> Self:
        """The step again, from what a manifest or a run recorded of it."""
        return cls(from_dict(cls.settings_class, made_by["settings"]), revision=made_by["revision"])

    @property
    def name(self) -> str:
        return self.kind + self.suffix

    @property
    def rows_of(self) -> str:
        """The table whose every row it has a row for."""
        return "captions" if self.reads == "captions" else "images"

    @property
    def needs(self) -> tuple[str, ...]:
        """Other stages' tables that it reads."""
        return ()

    @property
    def schema(self) -> pa.Schema:
        return SCHEMAS[self.kind]

    @property
    def made_by(self) -> dict[str, Any]:
        """Everything that changes the result."""
        return {"settings": to_dict(self.settings), "revision": self.revision}

    @property
    def folder(self) -> str:
        return f"shards/{self.kind}/{fingerprint(self.made_by)}"

    @property
    def uses_torch(self) -> bool:
        return True

    def in_store(self, store: Store) -> Self:
        """With what only the store can say of its `needs`. It is asked even if it will not run, so never raises."""
        return self

    def given(self, store: Store, tables: Mapping[str, Table]) -> Self:
        """With what it takes from the tables that it needs. While a build is planned, those have no shards yet."""
        return self

    def pinned(self, published: Table | None) -> Self:
        """A store keeps the weights that it has, though the hub may have newer ones."""
        if published and published.made_by | {"revision": None} == self.made_by:
            revision = published.made_by["revision"]
            if self.may_keep(revision):
                return replace(self, revision=revision)
        return self.resolved()

    def may_keep(self, revision: str) -> bool:
        """Whether a store keeps the revision that it has. A hub's weights do; a local file is hashed again."""
        return False

    def resolved(self) -> Self:
        """With its weights found, and downloaded if need be. Raises if the step could not load."""
        return replace(self, revision=self.find_revision())

    def feed(self, keys: list[str], pictures: Iterator[Any]) -> Any:
        """What the model of a step that reads images is called with."""
        return pictures

    def check(self, captions: list[str]) -> None:
        """Raises if this step should not run on a dataset with captions like these."""
        return

    def notes(self, captions: pa.ChunkedArray) -> list[str]:
        """For the summary of a build in which it computed rows, from all the dataset's captions."""
        return []

    @abstractmethod
    def find_revision(self) -> str: ...

    @abstractmethod
    def load(self, compute: ComputeSettings) -> Model: ...


_loaded: WeakValueDictionary[Any, Any] = WeakValueDictionary()
_latest: list[Any] = []
_loading = threading.RLock()  # a Dask worker may run several shards at once


def load_once(build: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """A process loads a model once for all the shards and steps that use it.

    When it needs another, it lets the earlier one go, unless a caller still holds it.
    """
    key = (build, arguments, tuple(options.items()))
    with _loading:
        if (model := _loaded.get(key)) is None:
            unload()
            model = _loaded[key] = build(*arguments, **options)
        _latest[:] = [model]
    return model


def unload() -> None:
    """Collecting takes half a second once torch is imported, so it is only for a model that holds a cycle."""
    if _latest:
        model = ref(_latest.pop())
        if model() is not None:
            gc.collect()
