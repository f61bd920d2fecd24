"""What overlap metrics miss: how varied, how new and how complete a system's captions are."""

from collections.abc import Sequence

import numpy as np

from .corpus import prepare_captions
from .errors import MetricError

ARTICLES = "a an the"
CONJUNCTIONS = "and or but nor because while although whereas if than as"
# Words that mostly end whole sentences as adverbs ("looking up", "playing outside") are left out.
PREPOSITIONS = (
    "against among at atop beside between by during for from in into near of on onto to toward towards under upon with"
)
OPEN_ENDINGS = frozenset(f"{ARTICLES} {CONJUNCTIONS} {PREPOSITIONS}".split())


def describe(
    captions: Sequence[str], training_captions: Sequence[str], truncated: Sequence[bool] | None = None
) -> dict[str, float]:
    """Describes raw captions by their scoring tokens. `truncated` marks those that hit the length limit.

    `vocabulary` counts distinct words, and `vocabulary_share` is the share of the training words among them.
    `novel_share` is the share of captions that are no training caption, `distinct_share` the number of
    different captions over all of them, and `unfinished_share` the share that are truncated, are empty, or
    end in an article, preposition or conjunction.
    """
    lines = prepare_captions(captions, tokenized=False)
    training = set(prepare_captions(training_captions, tokenized=False))
    cut = [False] * len(lines) if truncated is None else truncated
    if not lines or len(cut) != len(lines):
        raise MetricError("Give at least one caption and, if any are truncated, one flag for each caption.")
    sentences = [line.split() for line in lines]
    words = {word for sentence in sentences for word in sentence}
    training_words = {word for line in training for word in line.split()}
    unfinished = [flag or not s or s[-1] in OPEN_ENDINGS for s, flag in zip(sentences, cut, strict=True)]
    return {
        "vocabulary": float(len(words)),
        "vocabulary_share": len(words & training_words) / max(len(training_words), 1),
        "novel_share": sum(line not in training for line in lines) / len(lines),
        "distinct_share": len(set(lines)) / len(lines),
        "mean_length": sum(map(len, sentences)) / len(lines),
        "unfinished_share": float(np.mean(unfinished)),
    }
