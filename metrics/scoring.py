"""Scores captions with the metrics that were asked for."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .bleu import bleu_statistics, pool_bleu
from .cider import cider_d
from .corpus import Corpus, prepare_captions, prepare_references
from .errors import MetricError
from .idf import Idf, digest_references
from .meteor import check_meteor, meteor_statistics, pool_meteor
from .rouge import rouge_l
from .spice import spice, spice_classpath

DEFAULT_METRICS = ("bleu", "rouge", "cider")
# Part of every signature. Raise it with any change that can move a score.
VERSION = 1


@dataclass(frozen=True)
class Metric:
    """A metric is statistics that add up over images, and a formula on their sum."""

    keys: tuple[str, ...]
    statistics: Callable[[Corpus, Idf | None], np.ndarray]
    """Returns (candidates, statistics)."""
    pool: Callable[[np.ndarray], np.ndarray]
    """From (..., statistics) to (..., keys)."""
    check: Callable[[], object] | None = None
    """Raises if the metric cannot run here."""


def counted(scores: np.ndarray) -> np.ndarray:
    """The statistics of a mean: each score, and a 1."""
    return np.column_stack([scores, np.ones(len(scores))])


def pool_mean(totals: np.ndarray) -> np.ndarray:
    return totals[..., :1] / totals[..., 1:]


def _cider(corpus: Corpus, idf: Idf | None) -> np.ndarray:
    if idf is None and len(corpus.groups) == 1:
        warnings.warn(
            "CIDEr takes its IDF from the images being scored, so one image alone scores 0. "
            "Give a fixed IDF: --idf REFERENCES, or idf=Idf(references).",
            stacklevel=2,
        )
    return counted(cider_d(corpus.words, corpus.overlaps, idf.frequencies if idf else None))


METRICS = {
    "bleu": Metric(
        ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4"),
        lambda corpus, _: bleu_statistics(corpus.words, corpus.overlaps),
        pool_bleu,
    ),
    "meteor": Metric(("METEOR",), lambda corpus, _: meteor_statistics(corpus), pool_meteor, check_meteor),
    "rouge": Metric(("ROUGE-L",), lambda corpus, _: counted(rouge_l(corpus.fields)), pool_mean),
    "cider": Metric(("CIDEr",), _cider, pool_mean),
    "spice": Metric(("SPICE",), lambda corpus, _: counted(spice(corpus)), pool_mean, spice_classpath),
}


@dataclass(frozen=True)
class Scores:
    """Scores on pycocoevalcap's scale, under keys such as "BLEU-4" and "CIDEr"."""

    corpus: dict[str, float]
    per_image: dict[str, np.ndarray]
    signature: str
    """The settings and references that made them. Scores with different signatures are not comparable."""


def check_available(metrics: Sequence[str]) -> None:
    """Raises `MetricError` if a name is unknown, or if a metric cannot run on this machine."""
    choices = ", ".join(METRICS)
    if isinstance(metrics, str) or not metrics:
        raise MetricError(f"Give the metrics as a list of one or more of: {choices}.")
    for name in metrics:
        if name not in METRICS:
            raise MetricError(f"There is no metric called {name!r}. Choose from: {choices}.")
    for name in metrics:
        if check := METRICS[name].check:
            check()


def score(
    candidates: Sequence[str],
    references: Sequence[Sequence[str]],
    metrics: Sequence[str] = DEFAULT_METRICS,
    *,
    idf: Idf | None = None,
    tokenized: bool = False,
) -> Scores:
    """Scores one caption for each image against that image's references.

    `idf` fixes CIDEr's document frequencies; without it they come from `references`. With `tokenized`, the
    strings are taken as tokens separated by spaces, and are not changed.
    """
    measured, signature = measure({"the candidates": candidates}, references, metrics, idf, tokenized)
    corpus, per_image = {}, {}
    for metric, (statistics,) in measured:
        corpus.update(zip(metric.keys, metric.pool(statistics.sum(axis=0)).tolist(), strict=True))
        per_image.update(zip(metric.keys, metric.pool(statistics).T.copy(), strict=True))
    return Scores(corpus, per_image, signature)


def measure(
    systems: Mapping[str, Sequence[str]],
    references: Sequence[Sequence[str]],
    metrics: Sequence[str],
    idf: Idf | None,
    tokenized: bool,
) -> tuple[list[tuple[Metric, np.ndarray]], str]:
    """Each metric with its statistics, shaped (systems, images, statistics), and the signature."""
    check_available(metrics)
    lines, groups = prepare_references(references, tokenized)
    candidates = []
    for name, captions in systems.items():
        candidates += prepare_captions(captions, tokenized)
        if len(captions) != len(groups):
            raise MetricError(
                f"There are references for {len(groups)} images, but {len(captions)} captions in {name}. "
                "Give one caption for each image, in the same order."
            )
    corpus = Corpus(candidates, lines, groups, idf.words if idf else {})
    chosen = {name: metric for name, metric in METRICS.items() if name in metrics}
    shape = (len(systems), len(groups), -1)
    measured = [(metric, metric.statistics(corpus, idf).reshape(shape)) for metric in chosen.values()]
    return measured, _signature(list(chosen), corpus, idf, tokenized)


def _signature(metrics: Sequence[str], corpus: Corpus, idf: Idf | None, tokenized: bool) -> str:
    parts = [
        f"capmill:{VERSION}",
        "+".join(metrics),
        f"tok:{'none' if tokenized else 'ptb'}",
        f"images:{len(corpus.groups)}",
        f"refs:{digest_references(corpus.references, corpus.groups)}",
    ]
    if "cider" in metrics:
        parts.append(f"idf:{idf.digest if idf else 'refs'}")
    return "|".join(parts)
