"""The names that users import. Each loads its own libraries on first use, so scoring needs no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..metrics import Idf, MetricError, compare, score
    from ..models.captioners.base import Captioner as CaptionModel
    from ..models.captioners.base import States
    from ..models.captioners.encoders import VisualEncoder
    from ..models.captioners.layers import CrossAttention, FeedForward, MaskedSelfAttention, WordEmbedding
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
    "CaptionModel",
    "Captioner",
    "CrossAttention",
    "DataError",
    "Extractor",
    "FeedForward",
    "Idf",
    "MaskedSelfAttention",
    "MetricError",
    "ModelError",
    "Regions",
    "Stage",
    "States",
    "StoreReader",
    "Tagger",
    "UnreadableError",
    "VisualEncoder",
    "WordEmbedding",
    "collate",
    "compare",
    "open_store",
    "score",
]

_HOMES = {
    "..metrics": ("Idf", "MetricError", "compare", "score"),
    "..models.captioners.base": ("CaptionModel", "States"),
    "..models.captioners.encoders": ("VisualEncoder",),
    "..models.captioners.layers": ("CrossAttention", "FeedForward", "MaskedSelfAttention", "WordEmbedding"),
    "..models.errors": ("ModelError",),
    "..models.extractors.own": ("Extractor",),
    "..models.extractors.regions": ("Regions",),
    "..models.taggers": ("Tagger",),
    "..storage.errors": ("DataError",),
    "..storage.images": ("UnreadableError",),
    "..tasks.runs.caption": ("Caption", "Captioner"),
    "..tasks.stages.own": ("Stage",),
    ".dataset": ("CaptionDataset", "collate"),
    ".store": ("StoreReader", "open_store"),
}
# Here `Captioner` is what captions pictures with a run, so the networks' base class takes another name.
_NAMES_AT_HOME = {"CaptionModel": "Captioner"}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home, __name__), _NAMES_AT_HOME.get(name, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
