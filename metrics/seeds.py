"""The figures of a paper's table, in which one row can be several training seeds of one setting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .scoring import measure
from .significance import Draws, Resampling

# Testing every pair of more rows than this takes too many resamples.
MOST_TESTED = 30


@dataclass(frozen=True)
class Cell:
    mean: float
    deviation: float | None
    """The sample standard deviation over seeds, if there are several."""
    best: bool
    worse: bool
    """Significantly below the best row, with every seed below every seed of that row."""


@dataclass(frozen=True)
class SeedTable:
    columns: dict[str, list[Cell]]
    """By metric, a cell for each row."""
    tested: bool
    signature: str


def summarise_seeds(
    systems: Mapping[str, Sequence[str]],
    rows: Sequence[Sequence[str]],
    references: Sequence[Sequence[str]],
    metrics: Sequence[str],
    resampling: Resampling,
) -> SeedTable:
    """`rows` names the systems of each row. Rows are tested on each image's statistics, averaged over seeds."""
    measured, signature = measure(systems, references, metrics, None, tokenized=False)
    places = [[list(systems).index(name) for name in row] for row in rows]
    tested = 1 < len(rows) <= MOST_TESTED and len(references) > 1
    resampling = resampling.enough_for(len(rows))
    columns = {}
    for metric, statistics in measured:
        scores = metric.pool(statistics.sum(axis=1))  # (systems, keys)
        significant = set()
        if tested:
            averaged = np.stack([statistics[row].mean(axis=0) for row in places])
            draws = Draws(metric.keys, metric.pool, averaged, resampling)
            differences = draws.differences([str(row) for row in range(len(rows))])
            significant = {(d.metric, int(d.system), int(d.baseline)) for d in differences if d.significant}
        for column, key in enumerate(metric.keys):
            pairs = {frozenset(pair) for name, *pair in significant if name == key}
            columns[key] = _cells([scores[row, column] for row in places], pairs)
    return SeedTable(columns, tested, signature + resampling.signature * tested)


def _cells(rows: list[np.ndarray], significant: set[frozenset]) -> list[Cell]:
    """`rows` has each seed's score, and `significant` the pairs of rows that the test tells apart."""
    means = [float(seeds.mean()) for seeds in rows]
    leaders = [row for row, mean in enumerate(means) if mean == max(means)]
    cells = []
    for row, seeds in enumerate(rows):
        deviation = float(seeds.std(ddof=1)) if len(seeds) > 1 else None
        worse = all(frozenset((row, best)) in significant and seeds.max() < rows[best].min() for best in leaders)
        cells.append(Cell(means[row], deviation, best=row in leaders and len(rows) > 1, worse=worse))
    return cells
