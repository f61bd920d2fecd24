"""A store, opened for reading."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ..storage import sql as database
from ..storage.snapshots import Snapshot
from ..storage.store import Store
from ..training.settings import VocabularySettings

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection
    from pandas import DataFrame
    from PIL.Image import Image

    from ..tasks.inspect.audit import Audit
    from .dataset import CaptionDataset, Feature

type Location = str | os.PathLike[str]
type Parameters = Sequence[Any] | Mapping[str, Any] | None


def open_store(location: Location, snapshot: int | str | None = None) -> "StoreReader":
    """A folder or an s3:// URL, at its latest snapshot or at one with this number or name."""
    store = Store.at(location)
    return StoreReader(store, store.snapshot(snapshot))


@dataclass(frozen=True)
class StoreReader:
    """It stays on one snapshot, whatever is built meanwhile. Runs are outside snapshots, and always current."""

    store: Store
    snapshot: Snapshot = field(repr=False)

    def query(self, sql: str, parameters: Parameters = None) -> pa.Table:
        """`parameters` fill each `?`, or each `$name`."""
        return database.query(self.store, sql, parameters, self.snapshot.number)

    def pandas(self, sql: str, parameters: Parameters = None) -> "DataFrame":
        return self.query(sql, parameters).to_pandas()

    def connect(self) -> "DuckDBPyConnection":
        """A DuckDB connection with the views, for streaming, or for joins with one's own tables."""
        return database.connect(self.store, self.snapshot.number)

    def dataset(
        self,
        split: str = "train",
        features: "Sequence[Feature]" = ("embedding",),
        *,
        min_count: int = VocabularySettings.min_count,
        feature_set: str | None = None,
        transform: "Callable[[Image], Any] | None" = None,
    ) -> "CaptionDataset":
        """A PyTorch dataset with an item for each captioned image. `transform` is for the feature `picture`."""
        from .dataset import CaptionDataset

        return CaptionDataset(self.store, self.snapshot, split, features, min_count, feature_set, transform)

    def search(
        self, text: str | None = None, *, image: Location | None = None, top: int = 10, split: str | None = None
    ) -> pa.Table:
        from ..tasks.inspect.search import search

        return search(self.store, self.snapshot, text, image, top, split)

    def audit(self, **settings: float) -> "Audit":
        from ..tasks.inspect.audit import AuditSettings, audit
        from ..tasks.settings import override

        return audit(self.store, self.snapshot, override(AuditSettings(), settings))

    def report(self, output: Location = "report.html", runs: Sequence[str] | None = None) -> str:
        """Returns where the page is."""
        from ..tasks.inspect.report import write_report

        return write_report(self.store, self.snapshot, output, runs).path
