"""ROUGE-L (Lin, 2004), taking the best precision and the best recall over the references separately."""

import numpy as np

from .ngrams import SHIFT, locate
from .sentences import Batch, Sentences

BETA = 1.2
WORD_BITS = 64


def rouge_l(batch: Batch) -> np.ndarray:
    """One score for each candidate. No sentence may be empty."""
    references, runs = batch.pairs
    candidate_lengths = batch.candidates.runs.lengths[runs.owners]
    common = np.zeros(len(references))
    short = candidate_lengths <= WORD_BITS
    # A longer candidate does not fit a machine word: the same steps then run on Python's integers.
    for chosen, dtype in ((short, np.uint64), (~short, object)):
        used, partners = np.unique(runs.owners[chosen], return_inverse=True)
        candidates, others = batch.candidates.select(used), batch.references.select(references[chosen])
        common[chosen] = _common_lengths(candidates, partners, others, dtype)
    precision = np.maximum.reduceat(common / candidate_lengths, runs.starts)
    recall = np.maximum.reduceat(common / batch.references.runs.lengths[references], runs.starts)
    mixed = recall + BETA**2 * precision
    return (1 + BETA**2) * precision * recall / np.where(mixed > 0, mixed, 1)


def _common_lengths(candidates: Sentences, partners: np.ndarray, others: Sentences, dtype: type) -> list[int]:
    """The longest common subsequence of each other sentence with its partner among the candidates.

    A row of the usual table is one integer, with a zero bit wherever the row steps up, so one addition
    advances it by a word.
    """
    masks = _match_masks(candidates, partners, others, dtype)
    rows = ~np.zeros(len(others), dtype)
    active = np.arange(len(others))
    for step in range(others.runs.lengths.max(initial=0)):
        active = active[others.runs.lengths[active] > step]
        row = rows[active]
        matches = row & masks[others.runs.starts[active] + step]
        rows[active] = (row + matches) | (row - matches)
    return [row.bit_count() for row in (~rows).tolist()]


def _match_masks(candidates: Sentences, partners: np.ndarray, others: Sentences, dtype: type) -> np.ndarray:
    """For each word of the other sentences, a bit for each place where the partner has that word."""
    keys, words = np.unique(candidates.runs.owners << SHIFT | candidates.tokens, return_inverse=True)
    masks = np.zeros(len(keys) + 1, dtype)  # The last stays empty, for words that the partner lacks.
    np.add.at(masks, words, np.ones(len(words), dtype) << candidates.runs.offsets.astype(dtype))
    return masks[locate(keys, partners[others.runs.owners] << SHIFT | others.tokens)]
