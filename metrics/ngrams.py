"""Counts and matches n-grams by sorting, once for both BLEU and CIDEr."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .sentences import Batch, Runs, Sentences, spans

ORDERS = 4
# Two indices share one int64, so that a plain sort orders pairs of them.
SHIFT = 32
LOW = (1 << SHIFT) - 1


@dataclass(frozen=True)
class Counts:
    """A sparse n-gram by sentence matrix, sorted by n-gram and then by sentence."""

    grams: np.ndarray
    sentences: np.ndarray
    counts: np.ndarray

    def between(self, first: int, stop: int) -> "Counts":
        """The part for sentences first to stop - 1, numbered from 0."""
        kept = np.flatnonzero((self.sentences >= first) & (self.sentences < stop))
        return Counts(self.grams[kept], self.sentences[kept] - first, self.counts[kept])


@dataclass(frozen=True)
class Overlap:
    """The n-grams of one order in a batch, and those that candidates share with their own references."""

    keys: np.ndarray
    candidates: Counts
    references: Counts
    in_candidate: np.ndarray
    """For each shared n-gram and reference that has it, the entry of `candidates`."""
    in_reference: np.ndarray
    """The matching entry of `references`."""


def count_ngrams(sentences: Sentences) -> Iterator[tuple[np.ndarray, Counts]]:
    """For each order, the sorted keys of the distinct n-grams, and their counts.

    An n-gram's number is its place among the keys. Its key joins the number of its first n - 1 words with its
    last word, so different n-grams never collide, as hashes could.
    """
    owners, tokens = sentences.runs.owners, sentences.tokens
    room = sentences.runs.lengths[owners] - sentences.runs.offsets
    words = int(tokens.max(initial=0)) + 1
    places = np.arange(len(owners))
    grams = np.zeros_like(places)  # by place, the number of the n-gram of the order before
    for order in range(ORDERS):
        places = places[room[places] > order]
        codes, by_gram = _sorted_pairs(grams[places] * words + tokens[places + order], places)
        new_gram = _differs(codes)
        numbers = np.cumsum(new_gram) - 1
        grams[by_gram] = numbers
        prefixes, last_words = np.divmod(codes[new_gram], words)
        holders = owners[by_gram]
        cells = np.flatnonzero(new_gram | _differs(holders))
        counts = np.diff(cells, append=len(codes)).astype(np.int32)
        yield prefixes << SHIFT | last_words, Counts(numbers[cells], holders[cells], counts)


def _sorted_pairs(codes: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By code and then by place, for rising `places`. Where both fit one integer, that sorts far faster."""
    bits = int(places.max(initial=0)).bit_length()
    if int(codes.max(initial=0)).bit_length() + bits < 64:
        pairs = np.sort(codes << bits | places)
        return pairs >> bits, pairs & ((1 << bits) - 1)
    order = np.argsort(codes, kind="stable")
    return codes[order], places[order]


def _differs(values: np.ndarray) -> np.ndarray:
    """Whether each value is the first, or unlike the one before it."""
    differs = np.ones(len(values), bool)
    differs[1:] = values[1:] != values[:-1]
    return differs


def find_overlaps(batch: Batch) -> list[Overlap]:
    sentences = batch.references + batch.candidates
    split = len(batch.references)
    return [
        _match(batch, keys, counts.between(split, len(sentences)), counts.between(0, split))
        for keys, counts in count_ngrams(sentences)
    ]


def _match(batch: Batch, keys: np.ndarray, candidates: Counts, references: Counts) -> Overlap:
    # An image's references are consecutive, so those holding one n-gram are one stretch of the sorted cells.
    cells = references.grams << SHIFT | references.sentences
    images = batch.images[candidates.sentences]
    first = candidates.grams << SHIFT | batch.groups.starts[images]
    starts = np.searchsorted(cells, first)
    found = np.searchsorted(cells, first + batch.groups.lengths[images]) - starts
    return Overlap(keys, candidates, references, Runs(found).owners, spans(starts, found))


def locate(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The place of each wanted value among the sorted `keys`, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[places] == wanted, places, -1)
