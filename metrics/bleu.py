"""BLEU-1 to BLEU-4 (Papineni et al., 2002), with the closest reference length."""

from collections.abc import Sequence

import numpy as np

from .ngrams import LOW, ORDERS, SHIFT, Overlap
from .sentences import Batch

# The COCO tool adds these to every ratio. They decide the score of a caption with no matching n-gram.
ABOVE, BELOW = 1e-15, 1e-9


def bleu_statistics(batch: Batch, overlaps: Sequence[Overlap]) -> np.ndarray:
    """(candidates, 9): matched n-grams by order, all n-grams by order, and the reference length."""
    lengths = batch.candidates.runs.lengths
    matched = [_clipped_matches(overlap, len(lengths)) for overlap in overlaps]
    proposed = [np.maximum(lengths - order, 0) for order in range(ORDERS)]
    return np.column_stack([*matched, *proposed, _closest_lengths(batch)]).astype(float)


def pool_bleu(totals: np.ndarray) -> np.ndarray:
    """(..., 9) statistics, summed over any set of images, to (..., 4) scores."""
    matched, proposed, reference_length = np.split(totals, [ORDERS, 2 * ORDERS], axis=-1)
    precisions = np.cumprod((matched + ABOVE) / (proposed + BELOW), axis=-1)
    ratio = (proposed[..., :1] + ABOVE) / (reference_length + BELOW)
    return precisions ** (1 / np.arange(1, ORDERS + 1)) * np.exp(np.minimum(1 - 1 / ratio, 0))


def _clipped_matches(overlap: Overlap, candidates: int) -> np.ndarray:
    allowed = np.zeros_like(overlap.candidates.counts)
    np.maximum.at(allowed, overlap.in_candidate, overlap.references.counts[overlap.in_reference])
    clipped = np.minimum(overlap.candidates.counts, allowed)
    return np.bincount(overlap.candidates.sentences, clipped, candidates)


def _closest_lengths(batch: Batch) -> np.ndarray:
    """Of two references equally close in length, the shorter counts."""
    references, runs = batch.pairs
    lengths = batch.references.runs.lengths[references]
    gaps = np.abs(lengths - batch.candidates.runs.lengths[runs.owners])
    return np.minimum.reduceat(gaps << SHIFT | lengths, runs.starts) & LOW
