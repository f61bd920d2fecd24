"""The settings of a pretrained captioner and of its adapter. Importing them needs no torch."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..captioners.settings import DecodeSettings

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"

_QUESTION = "Write a short caption for this photo."
_LONGEST_PROMPT = 2000  # characters

Place = Literal["attention", "feed-forward"]


class Prompt(NamedTuple):
    question: str
    opening: str = ""  # the answer is begun with it


# Left to begin its own answer, the untrained model chats: "In this image, we can see...".
UNTRAINED_PROMPT = Prompt(_QUESTION, opening="A")
UNTRAINED_DECODING = DecodeSettings(beam=3, max_words=40)


@dataclass(frozen=True)
class AdapterSettings:
    """A LoRA adapter on the language model. The image tower stays frozen, which lets a store keep its tokens."""

    rank: int = 16
    alpha: int = 32  # the update is scaled by alpha / rank
    places: tuple[Place, ...] = ("attention",)
    depth: float = 1.0  # the share of the layers that is adapted, counted from the top
    prompt: str = _QUESTION

    def __post_init__(self) -> None:
        if not (1 <= self.rank <= 512 and self.alpha >= 1):
            raise ValueError("rank must be from 1 to 512, and alpha 1 or more")
        if not self.places:
            raise ValueError("places must name attention, feed-forward or both")
        if not 0 < self.depth <= 1:
            raise ValueError("depth must be above 0 and at most 1")
        if len(self.prompt) > _LONGEST_PROMPT:
            raise ValueError(f"prompt must be {_LONGEST_PROMPT:,} characters or fewer")
