"""Bootstrap intervals for scores, and paired tests on the differences between systems."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from .errors import MetricError
from .idf import Idf
from .scoring import DEFAULT_METRICS, counted, measure, pool_mean

# Resamples are drawn in blocks of about this many image weights, to bound memory.
BLOCK = 1 << 20
# A shuffled difference this close to the observed one is a tie that rounding broke.
TIE = 1e-12


@dataclass(frozen=True)
class Estimate:
    system: str
    metric: str
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Difference:
    """The score of `system` minus that of `baseline`."""

    system: str
    baseline: str
    metric: str
    value: float
    low: float
    high: float
    p_value: float
    """Two-sided, for this pair alone."""
    p_adjusted: float
    """After Holm's correction for all the pairs compared on this metric."""
    significant: bool
    """Whether `p_adjusted` is at most 1 - confidence."""


@dataclass(frozen=True)
class Comparison:
    scores: list[Estimate]
    differences: list[Difference]
    images: int
    confidence: float
    signature: str


@dataclass(frozen=True)
class Resampling:
    resamples: int = 2000
    confidence: float = 0.95
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.confidence < 1:
            raise MetricError(f"The confidence must lie between 0 and 1, such as 0.95, not {self.confidence}.")
        if self.seed < 0:
            raise MetricError(f"The seed must be 0 or more, not {self.seed}.")

    @property
    def signature(self) -> str:
        return f"|resamples:{self.resamples}|level:{self.confidence:g}|seed:{self.seed}"

    def needed_for(self, systems: int) -> int:
        """With fewer resamples, no difference could survive Holm's correction."""
        pairs = systems * (systems - 1) // 2
        return round(max(pairs, 2) / (1 - self.confidence))

    def enough_for(self, systems: int) -> "Resampling":
        return replace(self, resamples=max(self.resamples, self.needed_for(systems)))


def compare(
    systems: Mapping[str, Sequence[str]],
    references: Sequence[Sequence[str]],
    metrics: Sequence[str] = DEFAULT_METRICS,
    *,
    idf: Idf | None = None,
    tokenized: bool = False,
    resamples: int = 2000,
    confidence: float = 0.95,
    seed: int = 0,
) -> Comparison:
    """Scores each system's captions for the same images, and tests every pair of systems.

    Intervals are percentiles of a bootstrap over images. P-values come from swapping the two systems'
    captions at random, image by image. Both recompute each corpus score from its summed statistics.
    """
    resampling = Resampling(resamples, confidence, seed)
    _check_sizes(len(systems), len(references), resampling)
    measured, signature = measure(systems, references, metrics, idf, tokenized)
    scores, differences = [], []
    for metric, statistics in measured:
        draws = Draws(metric.keys, metric.pool, statistics, resampling)
        scores += draws.estimates(list(systems))
        differences += draws.differences(list(systems))
    return Comparison(scores, differences, len(references), confidence, signature + resampling.signature)


def compare_means(per_image: Mapping[str, np.ndarray], metric: str) -> Comparison:
    """As `compare` does by default, from each system's scores on a metric that is a mean over images."""
    names = list(per_image)
    images = min(map(len, per_image.values()), default=0)
    resampling = Resampling().enough_for(len(names))
    _check_sizes(len(names), images, resampling)
    statistics = np.stack([counted(scores) for scores in per_image.values()])
    draws = Draws([metric], pool_mean, statistics, resampling)
    scores, differences = list(draws.estimates(names)), list(draws.differences(names))
    return Comparison(scores, differences, images, resampling.confidence, resampling.signature)


def _check_sizes(systems: int, images: int, resampling: Resampling) -> None:
    if not systems or images < 2:
        raise MetricError("A comparison resamples images, so it needs a system with two or more of them.")
    if resampling.resamples < (needed := resampling.needed_for(systems)):
        raise MetricError(f"{resampling.resamples} resamples are too few for this comparison. Use {needed} or more.")


class Draws:
    """One metric's resampled scores. Every metric and system sees the same draws of images."""

    def __init__(
        self,
        keys: Sequence[str],
        pool: Callable[[np.ndarray], np.ndarray],
        statistics: np.ndarray,
        resampling: Resampling,
    ) -> None:
        """`keys` and `pool` are a `Metric`'s, and `statistics` is (systems, images, statistics)."""
        self.keys = keys
        self.pool = pool
        self.statistics = statistics
        self.resamples = resampling.resamples
        self.seed = resampling.seed
        self.alpha = round(1 - resampling.confidence, 12)
        self.images = statistics.shape[1]
        self.totals = statistics.sum(axis=1)
        self.observed = pool(self.totals)  # (systems, keys)
        blocks = [pool(weights @ statistics) for weights in self._bootstrap_weights()]
        self.resampled = np.concatenate(blocks, axis=1)  # (systems, resamples, keys)

    def estimates(self, names: Sequence[str]) -> Iterator[Estimate]:
        for k, key in enumerate(self.keys):
            for s, name in enumerate(names):
                yield Estimate(name, key, float(self.observed[s, k]), *self._interval(self.resampled[s, :, k]))

    def differences(self, names: Sequence[str]) -> Iterator[Difference]:
        pairs = list(combinations(range(len(names)), 2))
        p_values = [self._p_values(a, b) for a, b in pairs]
        for k, key in enumerate(self.keys):
            raw = [float(p[k]) for p in p_values]
            for (a, b), p, adjusted in zip(pairs, raw, holm(raw), strict=True):
                value = float(self.observed[b, k] - self.observed[a, k])
                low, high = self._interval(self.resampled[b, :, k] - self.resampled[a, :, k])
                yield Difference(names[b], names[a], key, value, low, high, p, adjusted, adjusted <= self.alpha)

    def _interval(self, values: np.ndarray) -> tuple[float, float]:
        low, high = np.quantile(values, [self.alpha / 2, 1 - self.alpha / 2]).tolist()
        return low, high

    @cached_property
    def _swapped(self) -> np.ndarray:
        """(systems, resamples, statistics), summed over the images whose captions change sides in each draw."""
        return np.concatenate([swaps.astype(float) @ self.statistics for swaps in self._integers(2)], axis=1)

    def _p_values(self, a: int, b: int) -> np.ndarray:
        moved = self._swapped[b] - self._swapped[a]
        shuffled = self.pool(self.totals[b] - moved) - self.pool(self.totals[a] + moved)
        as_large = np.abs(shuffled) >= np.abs(self.observed[b] - self.observed[a]) - TIE
        # The observed assignment counts as one draw, which keeps the test valid for any number of draws.
        return (as_large.sum(axis=0) + 1) / (self.resamples + 1)

    def _bootstrap_weights(self) -> Iterator[np.ndarray]:
        """Blocks of (resamples, images): how often each image was drawn."""
        for drawn in self._integers(self.images):
            cells = drawn + self.images * np.arange(len(drawn))[:, None]
            yield np.bincount(cells.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)

    def _integers(self, below: int) -> Iterator[np.ndarray]:
        random = np.random.default_rng(self.seed)
        rows = max(BLOCK // self.images, 1)
        for done in range(0, self.resamples, rows):
            yield random.integers(below, size=(min(rows, self.resamples - done), self.images))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusts p-values so that the level bounds the chance of any false positive among them."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1)[np.argsort(order)].tolist()
