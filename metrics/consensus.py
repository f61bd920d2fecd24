"""Minimum Bayes risk: how well each of a picture's candidate captions agrees with the others."""

from collections.abc import Sequence

import numpy as np

from .idf import Idf
from .scoring import score

# It has seen no n-gram, so all weigh the same. The train captions' own IDF chose no better, and a run would have to
# carry it.
_EQUAL_WEIGHTS = Idf([["."], ["."]])


def expected_cider(candidates: Sequence[str], probabilities: np.ndarray) -> np.ndarray:
    """Each candidate's mean CIDEr, if the reference is drawn from the candidates with these probabilities."""
    pairs = [(ours, [theirs]) for ours in candidates for theirs in candidates]
    captions, references = zip(*pairs, strict=True)
    ciders = score(captions, references, ["cider"], idf=_EQUAL_WEIGHTS).per_image["CIDEr"]
    return ciders.reshape(len(candidates), -1) @ probabilities
