"""The names that users import. Each loads its own libraries on first use, so scoring needs no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..metrics import Idf, MetricError, compare, score
    from ..models.errors import ModelError
    from ..storage.errors import DataError
    from ..tasks.runs.caption import Caption, Captioner
    from .dataset import CaptionDataset, collate
    from .store import StoreReader, open_store

__all__ = [
    "Caption",
    "CaptionDataset",
    "Captioner",
    "DataError",
    "Idf",
    "MetricError",
    "ModelError",
    "StoreReader",
    "collate",
    "compare",
    "open_store",
    "score",
]

_HOMES = {
    "..metrics": ("Idf", "MetricError", "compare", "score"),
    "..models.errors": ("ModelError",),
    "..storage.errors": ("DataError",),
    "..tasks.caption": ("Caption", "Captioner"),
    ".dataset": ("CaptionDataset", "collate"),
    ".store": ("StoreReader", "open_store"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
