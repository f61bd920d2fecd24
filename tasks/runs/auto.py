"""`auto`: the model that suits a store's data. docs/vlm.md has the scores behind it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..settings import flatten
from .family import VLM, WORD_MODEL_SETTINGS

AUTO = "auto"
_FUSION = "fusion"
# fusion needs both to be ahead. They lie between the measured points of the curve.
_FEWEST_IMAGES_FOR_FUSION = 1200
_FEWEST_CAPTIONS_FOR_FUSION = 5000


class Choice(NamedTuple):
    model: str
    reason: str  # one sentence


def choose(images: int, captions: int, preset: str, changes: Mapping[str, Any]) -> Choice:
    """From the size of train and the request alone, so that it can be asked before any features are built."""
    sections = {key.partition(".")[0] for key, _ in flatten(changes)}
    if "adapter" in sections:
        return Choice(VLM, "You have set adapter settings, which only it has.")
    if theirs := sorted(sections.intersection(WORD_MODEL_SETTINGS)):
        return Choice(_FUSION, f"You have set {theirs[0]} settings, which vlm does not have.")
    if preset != "small":
        return Choice(_FUSION, f"vlm has no preset {preset}.")
    size = f"Train has {images:,} pictures and {captions:,} captions"
    if images < _FEWEST_IMAGES_FOR_FUSION or captions < _FEWEST_CAPTIONS_FOR_FUSION:
        return Choice(VLM, f"{size}, and with so few a pretrained model beats one that starts from nothing.")
    return Choice(_FUSION, f"{size}, and with so many a model that starts from nothing beats the pretrained one.")
