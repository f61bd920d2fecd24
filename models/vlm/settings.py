"""The settings of a pretrained captioner and of its adapter. Importing them needs no torch."""

from dataclasses import dataclass
from typing import Literal

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"

Place = Literal["attention", "feed-forward"]


@dataclass(frozen=True)
class AdapterSettings:
    """A LoRA adapter on the language model. The image tower stays frozen, which lets a store keep its tokens."""

    rank: int = 16
    alpha: int = 32  # the update is scaled by alpha / rank
    places: tuple[Place, ...] = ("attention",)
    depth: float = 1.0  # the share of the layers that is adapted, counted from the top
    prompt: str = "Write a short caption for this photo."

    def __post_init__(self) -> None:
        if not (1 <= self.rank <= 512 and self.alpha >= 1):
            raise ValueError("rank must be from 1 to 512, and alpha 1 or more")
        if not self.places:
            raise ValueError("places must name attention, feed-forward or both")
        if not 0 < self.depth <= 1:
            raise ValueError("depth must be above 0 and at most 1")
