"""The scoring tokeniser: lower-case Penn Treebank tokens without punctuation, as in the COCO tool."""

import re
from collections.abc import Iterable
from itertools import compress, count

from .lexer import FUSED, KEEPS_STOP, lex

# The COCO tool also means to drop brackets, but looks for "-LRB-" after lower-casing, so "-lrb-" stays.
DROPPED = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", ";", "-", "--", "..."])
# The COCO tool reads all captions as one text, so a final "B." loses its stop only if the next caption
# opens with a word such as "A" or "The". Most do, and taking that as given keeps captions independent.
NEXT_CAPTION = "\nA "
NEXT_WORD = " a "
_AT_ONCE = 256

# Captions in which a token may hold a space, or depend on what follows one, are lexed whole. The pattern
# opens with one character class because the search then skips to those characters. Its last range stands
# in for the digits of other scripts, which are slow to test for.
_CROSSES_SPACE = re.compile(
    r"""[.<)0-9\x80-\U0010ffff] (?:
        (?<=<)                                    # a tag
      | (?<=[\d)]) \s \d                          # 1 1/2, or a telephone number
      | (?<=\.) \s [.\d]                          # . . . or no. 5
      | (?<=[A-Za-z]\.) (?<![A-Za-z]{2}\.)        # an initial
    )""",
    re.VERBOSE,
)
_LINE_BREAK = re.compile("[\n\r\x0b\x0c\x85\u2028\u2029]")
# An ordinary word, perhaps before a comma or full stop, which needs no lexer.
_PLAIN = re.compile(rf"(?!{FUSED}|(?=\w+\.)(?:{KEEPS_STOP})\.)([A-Za-z]+(?:-[A-Za-z]+)*)[.,]?")


def tokenize(captions: Iterable[str]) -> list[str]:
    """Each caption as lower-case tokens separated by spaces. A line break counts as a space."""
    captions = [caption if caption.isprintable() else _LINE_BREAK.sub(" ", caption) for caption in captions]
    tokens_of = _Chunks({"\n": "\n"}).__getitem__
    lines = []
    # Many captions are split and joined as one text, which spares a loop in Python.
    for start in range(0, len(captions), _AT_ONCE):
        chunks = " \n ".join(captions[start : start + _AT_ONCE]).split(" ")
        text = " ".join(filter(None, map(tokens_of, chunks)))
        lines += [line.strip(" ") for line in text.split("\n")]
    for place in compress(count(), map(_CROSSES_SPACE.search, captions)):
        lines[place] = _kept(lex(captions[place], NEXT_CAPTION))
    return lines


class _Chunks(dict[str, str]):
    """The tokens of each stretch between spaces. Captions repeat few words, so each is worked out once."""

    def __missing__(self, chunk: str) -> str:
        plain = _PLAIN.fullmatch(chunk)
        self[chunk] = tokens = plain[1].lower() if plain else _kept(lex(chunk, NEXT_WORD))
        return tokens


def _kept(tokens: Iterable[str]) -> str:
    return " ".join(token.lower() for token in tokens if token not in DROPPED)
