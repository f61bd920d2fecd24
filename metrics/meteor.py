"""METEOR 1.5 (Denkowski and Lavie, 2014), through the official program.

The program aligns each caption and reports its counts. They are pooled here, by the program's own formula,
so that a bootstrap can pool them thousands of times.
"""

from pathlib import Path

import numpy as np

from .corpus import Corpus
from .errors import MetricError
from .java import find_jar, java_version, run_java

# The program's parameters for English, and its weights for exact, stem, synonym and paraphrase matches.
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])
# The columns of its statistics. Each pair is (candidate, reference). MATCHES is, for each stage, a pair for
# content words and a pair for function words.
LENGTHS, FUNCTION_WORDS, MATCHES, CHUNKS, MATCHED = slice(0, 2), slice(2, 4), slice(4, 20), 20, slice(21, 23)
COLUMNS = 23
START_SECONDS, CAPTION_SECONDS = 300, 0.1


def check_meteor() -> None:
    _jar()
    java_version("METEOR")


def meteor_statistics(corpus: Corpus) -> np.ndarray:
    """(candidates, 23) counts."""
    requests = [_request(candidate, references) for candidate, references in corpus.items()]
    arguments = ["-Xmx2G", "-jar", str(_jar()), "-", "-", "-stdio", "-l", "en", "-norm"]
    output, _ = run_java("METEOR", arguments, "".join(requests), START_SECONDS + CAPTION_SECONDS * len(requests))
    try:
        statistics = np.array(output.split(), float).reshape(len(requests), COLUMNS)
    except ValueError:
        raise MetricError(
            f"METEOR did not answer for each of {len(requests)} captions; it began {output[:80]!r}. "
            "Reinstall pycocoevalcap, or name another Java with CAPMILL_JAVA."
        ) from None
    # A caption that matches whole, in one piece, is not fragmented, alone or in the pool.
    whole = (statistics[:, MATCHED] == statistics[:, LENGTHS]).all(axis=1) & (statistics[:, CHUNKS] == 1)
    statistics[whole, CHUNKS] = 0
    return statistics


def pool_meteor(totals: np.ndarray) -> np.ndarray:
    """(..., 23) statistics, summed over any set of images, to (..., 1) scores."""
    matches = STAGE_WEIGHTS @ totals[..., MATCHES].reshape(*totals.shape[:-1], len(STAGE_WEIGHTS), 4)
    function_words = totals[..., FUNCTION_WORDS]
    found = DELTA * matches[..., :2] + (1 - DELTA) * matches[..., 2:]
    possible = DELTA * (totals[..., LENGTHS] - function_words) + (1 - DELTA) * function_words
    with np.errstate(divide="ignore", invalid="ignore"):
        precision, recall = np.moveaxis(found / possible, -1, 0)
        mean = precision * recall / (ALPHA * precision + (1 - ALPHA) * recall)
        fragmentation = totals[..., CHUNKS] / totals[..., MATCHED].mean(axis=-1)
    # With nothing matched this is 0 / 0, which the program also reports as 0.
    return np.nan_to_num(mean * (1 - GAMMA * fragmentation**BETA))[..., None]


def _jar() -> Path:
    return find_jar("METEOR", "meteor/meteor-1.5.jar")


def _request(candidate: str, references: list[str]) -> str:
    """One line, whatever separators or line breaks the text holds."""
    fields = (" ".join(text.replace("|||", "").splitlines()) for text in [*references, candidate])
    return f"SCORE ||| {' ||| '.join(fields)}\n"
