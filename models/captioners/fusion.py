"""The captioner that we recommend: META over the picture's features and over the words of retrieved train captions."""

import torch
from torch import nn

from .context import Memory
from .encoders import Inputs
from .layers import Dropout
from .meta import Transformer
from .settings import ModelSettings
from .vocabulary import START


class Fusion(Transformer):
    uses_retrieval = True
    encoders = 2

    def __init__(self, settings: ModelSettings, words: int, widths: dict[str, int]) -> None:
        super().__init__(settings, words, widths)
        self.share = nn.Sequential(nn.Linear(2, settings.width), nn.ReLU(), nn.Linear(settings.width, settings.width))
        self.norm = nn.LayerNorm(settings.width)
        self.dropout = Dropout(settings.dropout)

    def encode(self, inputs: Inputs) -> list[Memory]:
        words, shares = inputs["retrieved"].states.float().unbind(-1)
        # A vocabulary that is shorter than the list of retrieved words leaves ids over, each with a share of 0.
        words = words.long().masked_fill(words >= self.classify.out_features, START)
        # The output layer's own vectors, so that attending to a word is enough to say it.
        vectors = self.norm(nn.functional.embedding(words, self.classify.weight))
        # The share of retrieved captions that use the word, and its logarithm, both scaled to about 1.
        linear = 4 * shares
        logarithmic = (shares + 0.01).log() / 2 + 1
        strength = self.share(torch.stack([linear, logarithmic], -1).to(vectors.dtype))
        retrieved = inputs["retrieved"]._replace(states=self.dropout(vectors + strength))
        return [retrieved, self.visual(inputs)]
