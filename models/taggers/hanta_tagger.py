"""English, German and Dutch tags from HanTa, whose models are inside its wheel."""

from collections.abc import Sequence
from pathlib import Path

from HanTa import HanoverTagger

from ..text import clean
from . import HANTA_MODELS

# From the British National Corpus's C5 tags, following the table that Petrov et al. give for Penn's.
_C5 = {
    "NOUN": "NN0 NN1 NN2 NP0 NN NP PNI ZZ0 ZZ",
    "ADJ": "AJ0 AJC AJS AJ ORD",
    "ADV": "AV0 AVQ AV XX0 XX",
    "PRON": "PNP PNQ PNX DPS",
    "DET": "AT0 AT DT0 DT DTQ EX0 EX",
    "ADP": "PRP PRF CJS CJT IN",
    "NUM": "CRD",
    "CONJ": "CJC",
    "PRT": "AVP POS TO0 TO",
    ".": "PUN PUL PUR PUQ",
}
_UNIVERSAL = {c5: tag for tag, names in _C5.items() for c5 in names.split()}
# German's STTS tags and Dutch's CGN tags, by how they begin. The longest beginning counts.
_STTS = {
    "NOUN": "NN NE",
    "VERB": "V",
    "ADJ": "ADJ",
    "ADV": "ADV PWAV PROAV PAV",
    "PRON": "P",
    "DET": "ART PDAT PIAT PIDAT",
    "ADP": "AP KOUS KOUI KOKOM",
    "NUM": "CARD",
    "CONJ": "KON",
    "PRT": "PTK",
    ".": "$",
}
_CGN = {
    "NOUN": "N SPEC(deeleigen",
    "VERB": "WW",
    "ADJ": "ADJ TW(rang",
    "ADV": "BW",
    "PRON": "VNW",
    "DET": "LID",
    "ADP": "VZ VG(onder",
    "NUM": "TW",
    "CONJ": "VG",
    "PRT": "VZ(fin",
    ".": "LET",
}
_BEGINNINGS = {
    language: sorted(((start, tag) for tag, starts in table.items() for start in starts.split()), reverse=True)
    for language, table in {"de": _STTS, "nl": _CGN}.items()
}
# English words that the two tag sets class differently, whatever their context.
_BY_WORD = {
    **{
        (word, "DT0"): "ADJ"
        for word in [
            "many",
            "few",
            "several",
            "much",
            "more",
            "most",
            "same",
            "such",
            "own",
            "less",
            "little",
            "fewer",
        ]
    },
    **{(word, "DTQ"): "PRON" for word in ("what", "whose")},
    **{(word, "CJS"): "ADV" for word in ("when", "where")},
    ("one", "PNI"): "NUM",
}
# Unknown words are analysed in time that grows with the square of their length.
_LONGEST_WORD = 40
_ONLY_ENGLISH = frozenset({"the", "of", "and", "with", "is", "are", "at", "his", "her", "their", "while", "from"})


def model_file(language: str) -> Path:
    """By its full path: given a bare name, HanTa unpickles a file of that name in the working directory."""
    return Path(HanoverTagger.__file__).with_name(HANTA_MODELS[language])


class HantaTagger:
    def __init__(self, language: str = "en") -> None:
        self.language = language
        self.model = HanoverTagger.HanoverTagger(str(model_file(language)))

    def __call__(self, sentences: list[list[str]]) -> list[list[str]]:
        return [self._tag([word[-_LONGEST_WORD:] for word in words]) for words in sentences]

    def is_foreign(self, captions: Sequence[str]) -> bool:
        """Whether captions are plainly not English: few of their words are known, and few hold them together."""
        words = [word for caption in captions for word in clean(caption) if not word.isdecimal()]
        long_words = [word for word in words if len(word) > 3 or not word.isascii()]
        known = sum(word in self.model.cache for word in long_words)
        return known < 0.45 * len(long_words) and sum(word in _ONLY_ENGLISH for word in words) < 0.05 * len(words)

    def _tag(self, words: list[str]) -> list[str]:
        tags = self.model.tag_sent(words, taglevel=0)
        return [self._universal(word, str(tag)) for word, tag in zip(words, tags, strict=True)]

    def _universal(self, word: str, tag: str) -> str:
        if self.language == "en":
            return _BY_WORD.get((word.lower(), tag)) or _UNIVERSAL.get(tag) or ("VERB" if tag.startswith("V") else "X")
        return next((universal for start, universal in _BEGINNINGS[self.language] if tag.startswith(start)), "X")
