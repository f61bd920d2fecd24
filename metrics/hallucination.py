"""How often captions name things that no reference names."""

import re
from collections.abc import Sequence

from .errors import MetricError

_IRREGULAR_PLURALS = {
    "children": "child",
    "feet": "foot",
    "geese": "goose",
    "men": "man",
    "mice": "mouse",
    "people": "person",
    "teeth": "tooth",
    "women": "woman",
}
_PLURAL_ENDINGS = (("s", ""), ("es", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe"))
_PUNCTUATION = re.compile(r"[\W_]+")


def hallucination(nouns: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """Takes the nouns of each image's caption, as a tagger found them, and each image's raw references.

    `unsupported_noun_share` is the share of all those nouns that none of the image's references holds, in the
    singular or the plural. A synonym counts as unsupported, so it overstates what is really wrong.
    `nouns_per_caption` shows whether a system lowers that share by naming less.
    """
    if not len(nouns) or len(nouns) != len(references):
        raise MetricError("Give at least one image, and for each its caption's nouns and its references.")
    named = unsupported = 0
    for caption_nouns, texts in zip(nouns, references, strict=True):
        supported = {form for text in texts for word in _words(text) for form in _singulars(word)}
        named += len(caption_nouns)
        unsupported += sum(supported.isdisjoint(_singulars(_letters(noun))) for noun in caption_nouns)
    return {"unsupported_noun_share": unsupported / max(named, 1), "nouns_per_caption": named / len(nouns)}


def _words(text: str) -> set[str]:
    """A hyphenated word counts whole and in parts, since cleaning rules differ on it."""
    whole = {_letters(word) for word in text.split()}
    parts = set(_PUNCTUATION.split(text.casefold()))
    return (whole | parts) - {""}


def _letters(word: str) -> str:
    return _PUNCTUATION.sub("", word.casefold())


def _singulars(word: str) -> set[str]:
    """The word, and whatever it could be the English plural of."""
    forms = {word, _IRREGULAR_PLURALS.get(word, word)}
    for plural, singular in _PLURAL_ENDINGS:
        stem = word.removesuffix(plural)
        # "cares" is not the plural of "car", nor "as" of "a".
        possible = plural != "es" or stem.endswith(("s", "x", "z", "ch", "sh", "o"))
        if stem != word and len(stem + singular) > 1 and possible:
            forms.add(stem + singular)
    return forms
