"""Sentences of token ids, held flat so that the metrics work on whole arrays."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Runs:
    """Consecutive stretches of an array: the tokens of each sentence, or the references of each image."""

    lengths: np.ndarray

    @classmethod
    def of(cls, groups: Sequence[Sequence[object]]) -> Self:
        return cls(np.fromiter(map(len, groups), np.int64, len(groups)))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def owners(self) -> np.ndarray:
        """For each element, the run that holds it."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def offsets(self) -> np.ndarray:
        """For each element, its place within its run."""
        return spans(np.zeros_like(self.lengths), self.lengths)

    def select(self, runs: np.ndarray) -> tuple[np.ndarray, "Runs"]:
        """The indices of the elements of `runs`, and how those divide into runs."""
        lengths = self.lengths[runs]
        return spans(self.starts[runs], lengths), Runs(lengths)


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges [start, start + length), end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


@dataclass(frozen=True)
class Sentences:
    tokens: np.ndarray
    runs: Runs

    @classmethod
    def of(cls, sentences: Sequence[Sequence[int]]) -> Self:
        return cls(np.fromiter(chain.from_iterable(sentences), np.int64), Runs.of(sentences))

    def __len__(self) -> int:
        return len(self.runs)

    def __add__(self, other: "Sentences") -> "Sentences":
        lengths = np.concatenate([self.runs.lengths, other.runs.lengths])
        return Sentences(np.concatenate([self.tokens, other.tokens]), Runs(lengths))

    def select(self, sentences: np.ndarray) -> "Sentences":
        places, runs = self.runs.select(sentences)
        return Sentences(self.tokens[places], runs)

    def expand(self, pieces: "Sentences") -> "Sentences":
        """Replaces each token by the sentence of that number in `pieces`."""
        if (pieces.runs.lengths == 1).all():
            return Sentences(pieces.tokens[self.tokens], self.runs)
        expanded = pieces.select(self.tokens)
        lengths = np.bincount(self.runs.owners, expanded.runs.lengths, len(self))
        return Sentences(expanded.tokens, Runs(lengths.astype(np.int64)))


class Vocabulary:
    """Numbers words as it meets them, after those already `known`."""

    def __init__(self, known: Mapping[str, int]) -> None:
        self.ids = defaultdict(count(len(known)).__next__, known)

    def encode(self, lines: Iterable[str], separator: str | None = None) -> Sentences:
        """Splits each line as `str.split(separator)` does."""
        lengths = []

        def split(line: str) -> list[str]:
            words = line.split(separator)
            lengths.append(len(words))
            return words

        # The words are numbered as they come, so that they are never all in memory.
        numbers = map(self.ids.__getitem__, chain.from_iterable(map(split, lines)))
        return Sentences(np.fromiter(numbers, np.int64), Runs(np.array(lengths, np.int64)))


@dataclass(frozen=True)
class Batch:
    """Candidates with their references. Several candidates may describe one image."""

    candidates: Sentences
    images: np.ndarray
    """The image of each candidate."""
    references: Sentences
    groups: Runs
    """How the references divide among the images."""

    @cached_property
    def pairs(self) -> tuple[np.ndarray, Runs]:
        """The references of each candidate in turn, and how they divide among the candidates."""
        return self.groups.select(self.images)
