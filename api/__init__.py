"""The names that users import. Each loads its own libraries on first use, so scoring needs no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..metrics import Idf, MetricError, compare, score
    from ..models.errors import ModelError
    from ..models.extractors.own import Extractor
    from ..models.extractors.regions import Regions
    from ..models.taggers import Tagger
    from ..storage.errors import DataError
    from ..storage.images import UnreadableError
    from ..tasks.runs.caption import Caption, Captioner
    from ..tasks.stages.own import Stage
    from .dataset import CaptionDataset, collate
    from .store import StoreReader, open_store

__all__ = [
    "Caption",
    "CaptionDataset",
    "Captioner",
    "DataError",
    "Extractor",
    "Idf",
    "MetricError",
    "ModelError",
    "Regions",
    "Stage",
    "StoreReader",
    "Tagger",
    "UnreadableError",
    "collate",
    "compare",
    "open_store",
    "score",
]

_HOMES = {
    "..metrics": ("Idf", "MetricError", "compare", "score"),
    "..models.errors": ("ModelError",),
    "..storage.errors": ("DataError",),
    "..tasks.runs.caption": ("Caption", "Captioner"),
    "..models.extractors.own": ("Extractor",),
    "..models.extractors.regions": ("Regions",),
    "..models.taggers": ("Tagger",),
    "..storage.images": ("UnreadableError",),
    "..tasks.stages.own": ("Stage",),
    ".dataset": ("CaptionDataset", "collate"),
    ".store": ("StoreReader", "open_store"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
