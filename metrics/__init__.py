"""Caption metrics that equal the COCO tool's, and tests of whether a difference is real."""

from .alignment import Alignment, align, group_references
from .cider import Cider
from .clipscore import CLIP_PREFIX, clip_score
from .coco import References, encode_results, read_references, read_results
from .description import describe
from .errors import MetricError
from .hallucination import hallucination
from .idf import Idf
from .scoring import DEFAULT_METRICS, Scores, check_available, score
from .significance import Comparison, compare, compare_means
from .tokenizer import tokenize

__all__ = [
    "CLIP_PREFIX",
    "DEFAULT_METRICS",
    "Alignment",
    "Cider",
    "Comparison",
    "Idf",
    "MetricError",
    "References",
    "Scores",
    "align",
    "check_available",
    "clip_score",
    "compare",
    "compare_means",
    "describe",
    "encode_results",
    "group_references",
    "hallucination",
    "read_references",
    "read_results",
    "score",
    "tokenize",
]
