"""CIDEr-D (Vedantam et al., 2015), for both evaluation and the self-critical reward."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from .errors import MetricError
from .ngrams import LOW, ORDERS, SHIFT, Counts, Overlap, count_ngrams, find_overlaps, locate
from .sentences import Batch, Runs, Sentences

SIGMA = 6.0
SCALE = 10.0


class DocumentFrequencies:
    """In how many images' references each n-gram occurs."""

    def __init__(self, orders: Iterable[tuple[np.ndarray, Counts]], groups: Runs) -> None:
        self.images = len(groups)
        self.tables = [(keys, _count_images(counts, groups, len(keys))) for keys, counts in orders]

    def weights(self, overlaps: Sequence[Overlap]) -> Iterator[np.ndarray]:
        """For each order, the IDF of a batch's n-grams. An unseen one counts as seen once."""
        places = np.zeros(1, np.int64)
        for overlap, (keys, frequencies) in zip(overlaps, self.tables, strict=True):
            # The batch numbers its n-grams in its own way: translate each prefix, then look the whole up.
            places = locate(keys, places[overlap.keys >> SHIFT] << SHIFT | overlap.keys & LOW)
            yield np.log(self.images) - np.log(np.maximum(frequencies[places], 1), dtype=float)


def _count_images(counts: Counts, groups: Runs, grams: int) -> np.ndarray:
    """One count for each n-gram, then a zero, which is what place -1 finds."""
    cells = counts.grams << SHIFT | groups.owners[counts.sentences]
    first_in_image = np.diff(cells, prepend=-1) != 0
    return np.bincount(counts.grams[first_in_image], minlength=grams + 1).astype(np.int32)


def cider_d(batch: Batch, overlaps: Sequence[Overlap], fixed: DocumentFrequencies | None) -> np.ndarray:
    """One score for each candidate. Without `fixed` frequencies, the batch's references give them."""
    frequencies = fixed or DocumentFrequencies(((o.keys, o.references) for o in overlaps), batch.groups)
    total = np.zeros(len(batch.candidates))
    for overlap, idf in zip(overlaps, frequencies.weights(overlaps), strict=True):
        total += _similarity(batch, overlap, idf)
    return SCALE * total / (ORDERS * batch.groups.lengths[batch.images])


def _similarity(batch: Batch, overlap: Overlap, idf: np.ndarray) -> np.ndarray:
    """The clipped cosine in one order, damped by the gap in length, summed over a candidate's references."""
    ours, our_norms = _tf_idf(overlap.candidates, idf)
    theirs, their_norms = _tf_idf(overlap.references, idf)
    ours, theirs = ours[overlap.in_candidate], theirs[overlap.in_reference]
    candidates = overlap.candidates.sentences[overlap.in_candidate]
    references = overlap.references.sentences[overlap.in_reference]
    gaps = batch.candidates.runs.lengths[candidates] - batch.references.runs.lengths[references]
    cosines = np.minimum(ours, theirs) * theirs / (our_norms[candidates] * their_norms[references])
    return np.bincount(candidates, cosines * np.exp(-(gaps**2) / (2 * SIGMA**2)), len(batch.candidates))


def _tf_idf(counts: Counts, idf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weight of each entry, and each sentence's norm, with 1 in place of 0."""
    weights = counts.counts * idf[counts.grams]
    norms = np.sqrt(np.bincount(counts.sentences, weights**2))
    return weights, np.where(norms > 0, norms, 1)


class Cider:
    """CIDEr-D on token ids, with document frequencies fitted once on `references` (image, caption, token)."""

    def __init__(self, references: Sequence[Sequence[Sequence[int]]]) -> None:
        self._groups = Runs.of(references)
        if not len(references) or not self._groups.lengths.all():
            raise MetricError("CIDEr needs at least one image, and a reference for every image.")
        self._references = _sentences(list(chain.from_iterable(references)))
        self._frequencies = DocumentFrequencies(count_ngrams(self._references), self._groups)

    def score(self, candidates: Sequence[Sequence[int]], images: Sequence[int]) -> np.ndarray:
        """Scores each candidate against the references at its index in `images`."""
        if len(candidates) != len(images):
            raise MetricError(f"Got {len(candidates)} candidates but {len(images)} images. Give one for each.")
        used, local = np.unique(np.asarray(images, np.int64), return_inverse=True)
        if len(used) and (used[0] < 0 or used[-1] >= len(self._groups)):
            raise MetricError(f"Images are indices into the references, from 0 to {len(self._groups) - 1}.")
        references, groups = self._groups.select(used)
        batch = Batch(_sentences(candidates), local, self._references.select(references), groups)
        return cider_d(batch, find_overlaps(batch), self._frequencies)


def _sentences(ids: Sequence[Sequence[int]]) -> Sentences:
    sentences = Sentences.of(ids)
    if (sentences.tokens >> SHIFT).any():
        raise MetricError(f"Token ids must lie between 0 and {LOW}. Remove any padding before scoring.")
    return sentences
