"""A run's word list."""

from collections.abc import Iterable, Sequence

START, END, UNKNOWN = 0, 1, 2
SPECIAL = ("<start>", "<end>", "<unknown>")


def word_list(counts: Iterable[tuple[str, int]], min_count: int, known: Sequence[str] = SPECIAL) -> list[str]:
    """`known` words keep their places, and frequent new ones follow, commonest first."""
    have = set(known)
    new = sorted((-count, word) for word, count in counts if count >= min_count and word not in have)
    return [*known, *(word for _, word in new)]


def sentence(ids: Iterable[int], words: Sequence[str]) -> str:
    return " ".join(words[index] for index in ids if index != END)
