"""The portable tagger against the gold tags of Universal Dependencies English EWT, dev."""

from pathlib import Path

from capmill.models.taggers.hanta_tagger import HantaTagger
from capmill.models.taggers.stanza_tagger import universal_tag
from capmill.models.text import Tagger, clean

from .harness import data, table

Sentence = list[tuple[str, str]]


def treebank(folder: Path) -> list[Sentence]:
    """Each word with its gold Penn tag, mapped to the 12 by Petrov's table."""
    blocks = (folder / "ud" / "en_ewt-ud-dev.conllu").read_text("utf-8").strip().split("\n\n")
    rows = [[line.split("\t") for line in block.split("\n")] for block in blocks]
    return [[(row[1], universal_tag(row[4], row[3])) for row in block if row[0].isdecimal()] for block in rows]


def accuracy(tagger: Tagger, sentences: list[Sentence]) -> dict[str, float]:
    def share(given: list[Sentence], words_only: bool) -> float:
        found = tagger([[word for word, _ in sentence] for sentence in given])
        pairs = [pair for sentence, tags in zip(given, found, strict=True) for pair in zip(sentence, tags, strict=True)]
        right = [gold == tag for (word, gold), tag in pairs if clean(word) or not words_only]
        return sum(right) / len(right)

    cleaned = [[(clean(word)[0], gold) for word, gold in sentence if clean(word)] for sentence in sentences]
    return {"all": share(sentences, False), "words": share(sentences, True), "cleaned first": share(cleaned, True)}


if __name__ == "__main__":
    scores = accuracy(HantaTagger(), treebank(data()))
    header = ["every token", "the words that cleaning keeps", "the same, tagged after cleaning"]
    table(header, [[f"{value:.1%}" for value in scores.values()]])
