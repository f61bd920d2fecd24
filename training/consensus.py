"""Consensus decoding: of a wide beam's captions, the one that agrees most with what else might be said."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch

from ..metrics import Cider
from ..models.captioners.search import Hypothesis, Member, beam_search, sample
from ..models.captioners.settings import DecodeSettings
from ..models.captioners.vocabulary import END
from ..models.errors import ModelError
from ..models.retrieval import CaptionIndex
from .inputs import InputLoader

# Standing in for an image's references: the train captions nearest to it, and the model's own samples.
NEIGHBOURS, SAMPLES, TEMPERATURE = 32, 16, 0.7


class Consensus:
    def __init__(self, loader: InputLoader, settings: DecodeSettings) -> None:
        if loader.index is None:
            raise ModelError("decode.consensus needs retrieved captions, which only a fusion run has. Set it to 0")
        self.index, self.neighbours = loader.index, loader.neighbours
        self.settings = replace(settings, beam=settings.consensus)
        self.cider = _fitted(self.index)
        random = torch.Generator().manual_seed(settings.seed)
        self.chances = torch.rand(settings.max_words + 1, SAMPLES, generator=random)

    def search(self, members: Sequence[Member], images: np.ndarray) -> list[list[Hypothesis]]:
        """Each image's captions, best first, scored by their CIDEr-D against the stand-ins."""
        beams = [[each.words for each in found] for found in beam_search(members, self.settings)]
        beams = [[words for words in found if words[-1] == END] or found for found in beams]
        drawn = sample(members, SAMPLES, self.settings.max_words, TEMPERATURE, chances=self.chances)
        retrieved = (self.index.captions(nearest[:NEIGHBOURS]) for nearest in self.neighbours[images])
        scores = self.cider.score_against(beams, [a + b for a, b in zip(drawn, retrieved, strict=True)])
        ranked = (map(Hypothesis, found, values.tolist()) for found, values in zip(beams, scores, strict=True))
        return [sorted(found, key=lambda hypothesis: -hypothesis.score) for found in ranked]


@lru_cache(maxsize=1)
def _fitted(index: CaptionIndex) -> Cider:
    pictures = np.split(np.arange(len(index.owners)), np.flatnonzero(np.diff(index.owners)) + 1)
    return Cider([index.captions(places) for places in pictures])
