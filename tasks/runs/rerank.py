"""Reranking: of a wide beam's finished captions, prefer those that an image-text model finds close to the picture.

CLIP judges them all. The `patches` model judges better, but at about thirty times the cost, so it gets a shortlist.
"""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from ...metrics.consensus import expected_cider
from ...storage.errors import DataError
from ...storage.picture_features import Features
from ..build.step import ComputeSettings
from ..stages.clip import ClipImages
from ..stages.patches import Patches
from .stored import StoredRun

if TYPE_CHECKING:
    from ...models.captioners.search import Hypothesis
    from ...training.predict import Rerank

type Beam = list[Hypothesis]

CLIP_WEIGHT = 20
_PATCHES_OVER_CLIP = 2  # the weight of that model's cosine, as a multiple of CLIP's
_MOST_CANDIDATES = 32


def patches_as_judge(features: Mapping[str, Mapping[str, Any]]) -> ClipImages:
    """From what made a run's features. It raises unless that model can read a caption."""
    step = Patches.that_made(features["patches"]).with_text_tower() if "patches" in features else None
    if step is None:
        raise DataError("decode.shortlist needs patches from an open_clip model, and this run has none. Set it to 0")
    step.check([])
    return step


class Judge:
    def __init__(self, step: ClipImages, compute: ComputeSettings) -> None:
        self.step = step
        self.compute = compute
        self.encoder = step.text_encoder(compute)  # held, so that it stays loaded

    def cosines(self, images: np.ndarray, captions: list[list[str]]) -> list[np.ndarray]:
        """Of each image's captions. If the model would read only the beginning of any of them, all are 0."""
        texts = list(chain.from_iterable(captions))
        starts = np.cumsum([len(each) for each in captions])[:-1]
        embeddings = np.split(self.step.embed_texts(texts, self.compute), starts)
        cuts = np.split(self.step.cuts(texts), starts)
        return [
            np.zeros(len(cut)) if cut.any() else embedded @ image
            for image, embedded, cut in zip(images, embeddings, cuts, strict=True)
        ]


class Reranker:
    def __init__(
        self,
        stored: StoredRun,
        compute: ComputeSettings,
        text: Callable[[list[int]], str],
        end: int,
        shortlist: int = 0,
        weight: float = CLIP_WEIGHT,
        temperature: float = 0.0,
    ) -> None:
        """`text` turns a hypothesis's ids into its caption, and `end` is the id that finishes one.

        CLIP's cosine, times `weight`, is added to the search's own score. With a `temperature`, a softmax turns
        those sums into probabilities, and the caption that agrees most with the probable ones comes first.
        """
        features = stored.record.features
        if "clip" not in features:
            raise DataError(f"decode.rerank needs CLIP's features, and {stored.run.name} reads none. Set it to 0")
        self.text = text
        self.end = end
        self.shortlist = shortlist
        self.weight = weight
        self.temperature = temperature
        self.judges = {"clip": Judge(ClipImages.that_made(features["clip"]), compute)}
        if shortlist:
            self.judges["patches"] = Judge(patches_as_judge(features), compute)

    def of(self, features: Features) -> "Rerank":
        embeddings = {kind: features.vectors(kind, "embedding") for kind in self.judges}
        return lambda places, beams: self({kind: rows[places] for kind, rows in embeddings.items()}, beams)

    def __call__(self, images: Mapping[str, np.ndarray], beams: list[Beam]) -> list[Beam]:
        """`images` has each judge's embeddings, one a beam. Each caption keeps the score that the search gave it."""
        beams = [([each for each in beam if each.words[-1] == self.end] or beam)[:_MOST_CANDIDATES] for beam in beams]
        captions = [[self.text(each.words) for each in beam] for beam in beams]
        searched = [np.array([each.score for each in beam]) for beam in beams]
        cosines = self.judges["clip"].cosines(images["clip"], captions)
        totals = [scores + self.weight * fit for scores, fit in zip(searched, cosines, strict=True)]
        if self.shortlist:
            totals = self._judged_again(images["patches"], captions, searched, totals)
        if self.temperature:
            totals = [self._agreement(*each) for each in zip(captions, totals, strict=True)]
        return [[beam[place] for place in _best_first(scores)] for beam, scores in zip(beams, totals, strict=True)]

    def _judged_again(
        self, images: np.ndarray, captions: list[list[str]], searched: list[np.ndarray], totals: list[np.ndarray]
    ) -> list[np.ndarray]:
        """New totals, in which the `patches` model's cosine replaces CLIP's. The rest of the captions are ruled out."""
        shortlists = [_best_first(scores)[: self.shortlist] for scores in totals]
        listed = [[texts[place] for place in places] for texts, places in zip(captions, shortlists, strict=True)]
        cosines = self.judges["patches"].cosines(images, listed)
        again = []
        for scores, places, fit in zip(searched, shortlists, cosines, strict=True):
            total = np.full_like(scores, -np.inf)
            total[places] = scores[places] + _PATCHES_OVER_CLIP * self.weight * fit
            again.append(total)
        return again

    def _agreement(self, captions: list[str], totals: np.ndarray) -> np.ndarray:
        odds = np.exp((totals - totals.max()) / self.temperature)
        return expected_cider(captions, odds / odds.sum())


def _best_first(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, kind="stable")
