"""The captioner that we recommend: META over CLIP's features and over the words of retrieved train captions."""

import torch
from torch import nn

from .context import Memory
from .encoders import Inputs
from .layers import Dropout
from .meta import Transformer
from .settings import ModelSettings


class Fusion(Transformer):
    uses_retrieval, encoders = True, 2

    def __init__(self, settings: ModelSettings, words: int, widths: dict[str, int]) -> None:
        super().__init__(settings, words, widths)
        self.share = nn.Sequential(nn.Linear(2, settings.width), nn.ReLU(), nn.Linear(settings.width, settings.width))
        self.norm, self.dropout = nn.LayerNorm(settings.width), Dropout(settings.dropout)

    def encode(self, inputs: Inputs) -> list[Memory]:
        words, shares = inputs["retrieved"].states.unbind(-1)
        # The output layer's own vectors, so that attending to a word is enough to say it.
        vectors = self.norm(nn.functional.embedding(words.long(), self.classify.weight))
        strength = self.share(torch.stack([4 * shares, (shares + 0.01).log() / 2 + 1], -1).to(vectors.dtype))
        retrieved = inputs["retrieved"]._replace(states=self.dropout(vectors + strength))
        return [retrieved, self.visual(inputs)]
