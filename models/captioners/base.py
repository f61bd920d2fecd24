"""What every captioner is."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from .context import Context, Memory
from .encoders import Inputs, Projection, VisualEncoder
from .settings import ModelSettings


class States(NamedTuple):
    words: Tensor  # (words, width), from which `classify` predicts the next word
    tags: Tensor | None = None  # (words, 12) logits of the next word's tag


class Captioner(nn.Module, ABC):
    uses_concepts: ClassVar[bool] = False
    uses_retrieval: ClassVar[bool] = False
    uses_tags: ClassVar[bool] = False

    visual: VisualEncoder

    def __init__(self, settings: ModelSettings, words: int, widths: dict[str, int]) -> None:
        super().__init__()
        self.classify = nn.Linear(settings.width, words)

    @classmethod
    def reads(cls, settings: ModelSettings) -> tuple[str, ...]:
        return (*settings.sees, *["concepts"] * cls.uses_concepts, *["retrieved"] * cls.uses_retrieval)

    def fit_inputs(self, inputs: Inputs) -> None:
        for name, projection in self.visual.projections.items():
            assert isinstance(projection, Projection)
            projection.fit(inputs[name].states)

    @abstractmethod
    def encode(self, inputs: Inputs) -> list[Memory]:
        """Once for each image."""

    @abstractmethod
    def decode(self, memories: list[Memory], context: Context) -> States:
        """While decoding, finished images leave the batch: read `memories` only through `context.once`."""
