"""Caption cleaning, and one tag for each cleaned token."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal

# The universal tags of Petrov, Das and McDonald.
TAGS = ("NOUN", "VERB", "ADJ", "ADV", "PRON", "DET", "ADP", "NUM", "CONJ", "PRT", ".", "X")

# Takes sentences as words with their case and punctuation, and gives one of `TAGS` for each word.
type Tagger = Callable[[list[list[str]]], list[list[str]]]

# `papers` deletes all punctuation. `facts` keeps the marks without which a caption would say something else.
Rule = Literal["papers", "facts"]

_SIGNS = "$£€¥₹₩₽¢%°"  # with `facts`, each is a token of its own
_SIGN = re.compile(f"[{_SIGNS}]")
_RUN_TOGETHER = re.compile(r"(?<=[^\W\d])(?:[,;\u2013\u2014]|--+|\.\.+)(?=\w)")  # as in `dog,cat`
_FACT_MARK = re.compile(
    r"""(?<=\d)[.,:'\u2013\u00d7+](?=\d)  # 4.50, 3:45, 1,000
    | (?<=\w)[-/&](?=\w)  # black-and-white, 24/7, b&w
    | (?<![\w.-])[-.](?=\.?\d)  # -5, .22
    """,
    re.VERBOSE,
)
_HYPHENS = str.maketrans("\u2010\u2011\u2212", "---")
_CLITIC = re.compile(r"(?i)(.*?\w)(n't|'(?:s|re|ve|ll|d|m))")
_BARE_CLITIC = re.compile(r"(?i)'(?:s|re|ve|ll|d|m)")
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def clean(caption: str, rule: Rule = "papers") -> list[str]:
    """Lower case, split at white space, and less the rule's punctuation. Accents and other scripts are kept."""
    return [token for chunk in _chunks(caption, rule) if (token := _clean(chunk, rule))]


def tag(tagger: Tagger, captions: Sequence[str], rule: Rule = "papers") -> list[list[str]]:
    """Tags each caption as it was written, then keeps the tags of the words that cleaning keeps."""
    sentences, heads = [], []
    for caption in captions:
        sentences.append([])
        heads.append([])
        for chunk in _chunks(caption, rule):
            pieces, head = _pieces(chunk)
            if _clean(chunk, rule):
                heads[-1].append(len(sentences[-1]) + head)
            sentences[-1] += pieces
    return [[tags[head] for head in kept] for tags, kept in zip(tagger(sentences), heads, strict=True)]


def _chunks(caption: str, rule: Rule) -> list[str]:
    if rule == "facts":
        caption = _RUN_TOGETHER.sub(r"\g<0> ", _SIGN.sub(r" \g<0> ", caption))
    return caption.split()


def _is_kept(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN"


@lru_cache(maxsize=2**17)
def _clean(chunk: str, rule: Rule = "papers") -> str:
    if rule == "facts" and _SIGN.fullmatch(chunk):
        return chunk
    chunk = unicodedata.normalize("NFC", chunk.lower()).translate(_HYPHENS)
    marks = {match.start() for match in _FACT_MARK.finditer(chunk)} if rule == "facts" else ()
    kept = "".join(character for place, character in enumerate(chunk) if _is_kept(character) or place in marks)
    return kept if any(map(str.isalnum, kept)) else ""


@lru_cache(maxsize=2**17)
def _pieces(chunk: str) -> tuple[tuple[str, ...], int]:
    """`("man's),` becomes `( " man 's ) ,`. Also returns the place of `man`."""
    chunk = unicodedata.normalize("NFC", chunk).translate(_QUOTES)
    if not _clean(chunk) or _BARE_CLITIC.fullmatch(chunk):
        return (chunk,), 0
    kept = [index for index, character in enumerate(chunk) if _is_kept(character)]
    before, word, after = chunk[: kept[0]], chunk[kept[0] : kept[-1] + 1], chunk[kept[-1] + 1 :]
    words = clitic.groups() if (clitic := _CLITIC.fullmatch(word)) else (word,)
    return (*before, *words, *after), len(before)
