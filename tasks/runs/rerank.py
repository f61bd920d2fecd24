"""CLIP reranking: of a wide beam's finished captions, prefer those that CLIP finds close to the picture."""

from collections.abc import Callable
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from ...metrics.consensus import expected_cider
from ...storage.errors import DataError
from ..build.step import ComputeSettings
from ..stages.clip import ClipImages
from .stored import StoredRun

if TYPE_CHECKING:
    from ...models.captioners.search import Hypothesis

CLIP_WEIGHT = 20
_MOST_CANDIDATES = 32


class Reranker:
    def __init__(
        self,
        stored: StoredRun,
        compute: ComputeSettings,
        text: Callable[[list[int]], str],
        end: int,
        weight: float = CLIP_WEIGHT,
        temperature: float = 0.0,
    ) -> None:
        """`text` turns a hypothesis's ids into its caption, and `end` is the id that finishes one.

        CLIP's cosine, times `weight`, is added to the search's own score. With a `temperature`, a softmax turns
        those sums into probabilities, and the caption that agrees most with the probable ones comes first.
        """
        if "clip" not in stored.record.features:
            raise DataError(f"decode.rerank needs CLIP's features, and {stored.run.name} reads none. Set it to 0")
        self.compute = compute
        self.text = text
        self.end = end
        self.weight = weight
        self.temperature = temperature
        self.step = ClipImages.that_made(stored.record.features["clip"])
        self.encoder = self.step.text_encoder(compute)  # held, so that it stays loaded

    def __call__(self, images: np.ndarray, beams: "list[list[Hypothesis]]") -> "list[list[Hypothesis]]":
        """`images` is each beam's image embedding. Each caption keeps the score that the search gave it."""
        beams = [([each for each in beam if each.words[-1] == self.end] or beam)[:_MOST_CANDIDATES] for beam in beams]
        captions = [[self.text(each.words) for each in beam] for beam in beams]
        texts = list(chain.from_iterable(captions))
        starts = np.cumsum([len(beam) for beam in beams])[:-1]
        embeddings = np.split(self.step.embed_texts(texts, self.compute), starts)
        cuts = np.split(self.step.cuts(texts), starts)
        reranked = []
        for image, beam, candidates, embedded, cut in zip(images, beams, captions, embeddings, cuts, strict=True):
            scores = np.array([each.score for each in beam])
            if not cut.any():  # CLIP cannot judge a caption of which it reads only the beginning
                scores += self.weight * (embedded @ image)
            if self.temperature:
                odds = np.exp((scores - scores.max()) / self.temperature)
                scores = expected_cider(candidates, odds / odds.sum())
            reranked.append([beam[place] for place in np.argsort(-scores, kind="stable")])
        return reranked
