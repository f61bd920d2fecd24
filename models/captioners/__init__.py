"""The captioners. A new one is a module with a `Captioner`, and a line in `CAPTIONERS`."""

from importlib import import_module
from typing import TYPE_CHECKING

from .. import user_code
from .settings import ModelSettings

if TYPE_CHECKING:
    from .base import Captioner

# Named rather than imported, so that listing them needs no torch.
CAPTIONERS = {
    "transformer": "meta.Transformer",
    "pos-sat": "pos.SingleAttentionCaptioner",
    "pos-dat": "pos.DualAttentionCaptioner",
    "cm-lstm": "lstm.ConceptLstm",
    "cm-meta": "meta.ConceptMeta",
    "pos-meta": "combined.PosMeta",
    "fusion": "fusion.Fusion",
}


def captioner_class(name: str) -> "type[Captioner]":
    """`name` is one of `CAPTIONERS`, or a user's own class as `module:Class`."""
    if user_code.is_reference(name):
        from .base import Captioner

        return user_code.load(name, Captioner)
    module, _, attribute = CAPTIONERS[name].partition(".")
    return getattr(import_module(f".{module}", __name__), attribute)


def create(name: str, settings: ModelSettings, words: int, widths: dict[str, int]) -> "Captioner":
    """`words` is the size of the vocabulary. `widths` has the width of each input that the class says it reads."""
    return captioner_class(name)(settings, words, widths)
