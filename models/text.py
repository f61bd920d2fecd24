"""Caption cleaning as in both papers, and one tag for each cleaned token."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache

# The universal tags of Petrov, Das and McDonald.
TAGS = ("NOUN", "VERB", "ADJ", "ADV", "PRON", "DET", "ADP", "NUM", "CONJ", "PRT", ".", "X")

# Takes sentences as words with their case and punctuation, and gives one of `TAGS` for each word.
Tagger = Callable[[list[list[str]]], list[list[str]]]

_CLITIC = re.compile(r"(?i)(.*?\w)(n't|'(?:s|re|ve|ll|d|m))")
_BARE_CLITIC = re.compile(r"(?i)'(?:s|re|ve|ll|d|m)")
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def clean(caption: str) -> list[str]:
    """Lower case, punctuation deleted, split at white space. Accents and other scripts are kept."""
    return [token for chunk in caption.split() if (token := _clean(chunk))]


def tag(tagger: Tagger, captions: Sequence[str]) -> list[list[str]]:
    """Tags each caption as it was written, then keeps the tags of the words that cleaning keeps."""
    sentences, heads = [], []
    for caption in captions:
        sentences.append([])
        heads.append([])
        for chunk in caption.split():
            pieces, head = _pieces(chunk)
            if head is not None:
                heads[-1].append(len(sentences[-1]) + head)
            sentences[-1] += pieces
    return [[tags[head] for head in kept] for tags, kept in zip(tagger(sentences), heads, strict=True)]


def _is_kept(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN"


@lru_cache(maxsize=2**17)
def _clean(chunk: str) -> str:
    kept = "".join(filter(_is_kept, unicodedata.normalize("NFC", chunk.lower())))
    return kept if any(map(str.isalnum, kept)) else ""


@lru_cache(maxsize=2**17)
def _pieces(chunk: str) -> tuple[tuple[str, ...], int | None]:
    """`("man's),` becomes `( " man 's ) ,`. Also returns the place of `man`, if there is such a word."""
    chunk = unicodedata.normalize("NFC", chunk).translate(_QUOTES)
    if not _clean(chunk):
        return (chunk,), None
    if _BARE_CLITIC.fullmatch(chunk):
        return (chunk,), 0
    kept = [index for index, character in enumerate(chunk) if _is_kept(character)]
    before, word, after = chunk[: kept[0]], chunk[kept[0] : kept[-1] + 1], chunk[kept[-1] + 1 :]
    words = clitic.groups() if (clitic := _CLITIC.fullmatch(word)) else (word,)
    return (*before, *words, *after), len(before)
