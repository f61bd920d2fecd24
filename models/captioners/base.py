"""What every captioner is."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from .context import Context, Memory
from .encoders import Inputs, VisualEncoder
from .settings import ModelSettings


class States(NamedTuple):
    words: Tensor  # (words, width), from which `classify` predicts the next word
    tags: Tensor | None = None  # (words, 12) logits of the next word's tag


class Captioner(nn.Module, ABC):
    """A model that is trained from scratch, on stored features and a run's word list."""

    uses_concepts: ClassVar[bool] = False
    uses_retrieval: ClassVar[bool] = False
    uses_tags: ClassVar[bool] = False
    # Whether a CUDA graph may replay it. Its work must then depend on nothing but its tensors and their shapes.
    replayable: ClassVar[bool] = False

    def __init__(self, settings: ModelSettings, words: int, widths: dict[str, int]) -> None:
        """`words` is the size of the vocabulary, and `widths` has the width of each input that `reads` names."""
        super().__init__()
        self.classify = nn.Linear(settings.width, words)

    @classmethod
    def reads(cls, settings: ModelSettings) -> tuple[str, ...]:
        """The names of the inputs that `encode` is given."""
        names: list[str] = list(settings.sees)
        if cls.uses_concepts:
            names.append("concepts")
        if cls.uses_retrieval:
            names.append("retrieved")
        return tuple(names)

    @property
    def device(self) -> torch.device:
        return self.classify.weight.device

    def fit_inputs(self, inputs: Inputs) -> None:
        """Called once before training, with a sample of train, to learn how to standardise the features."""
        for module in self.modules():
            if isinstance(module, VisualEncoder):
                module.fit(inputs)

    @abstractmethod
    def encode(self, inputs: Inputs) -> list[Memory]:
        """What the decoder will attend to. It runs once for each image."""

    @abstractmethod
    def decode(self, memories: list[Memory], context: Context) -> States:
        """The state after each of the context's words.

        During search, finished images leave the batch, so read `memories` only through an attention layer or
        `context.once`.
        """
