"""`auto`: the model that suits a store's data. docs/vlm.md has the scores behind it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..settings import flatten
from .family import VLM, WORD_MODEL_SETTINGS

AUTO = "auto"
_FUSION = "fusion"
# Set by cost: above it, vlm takes a CPU hours. Where fusion draws level has not been measured.
_MOST_IMAGES_FOR_VLM = 5000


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
    if images <= _MOST_IMAGES_FOR_VLM:
        return Choice(
            VLM, f"{size}, and with so few a pretrained model scores far better than one that starts from nothing."
        )
    return Choice(_FUSION, f"{size}, which is enough to learn from nothing, at a fraction of what vlm costs.")
