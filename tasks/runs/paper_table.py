"""The table that goes into a paper: a row for each system, and a column for each metric."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...metrics.seeds import MOST_TESTED, Cell, summarise_seeds
from ...metrics.significance import Resampling
from .compare import Lineup


class Row(NamedTuple):
    labels: list[Any]
    systems: list[str]  # several are seeds of one setting
    cells: list[Cell]
    caveats: list[str]


@dataclass(frozen=True)
class PaperTable:
    labels: list[str]  # the headings of the columns that say what a row is
    metrics: list[str]
    rows: list[Row]
    worse: str | None  # what it means that a cell is marked as worse, if the rows were tested
    notes: list[str]  # about every row


def paper_table(
    lineup: Lineup,
    headings: Sequence[str],
    rows: Sequence[tuple[Sequence[Any], Sequence[str]]],
    metrics: Sequence[str],
    resampling: Resampling,
) -> PaperTable:
    """Each of `rows` is its labels, under `headings`, and its systems."""
    aligned = lineup.aligned
    groups = [list(systems) for _, systems in rows]
    summary = summarise_seeds(aligned.systems, groups, aligned.references, metrics, resampling)
    caveats = [list(dict.fromkeys(text for name in group for text in lineup.caveats.get(name, ()))) for group in groups]
    shared = [text for text in caveats[0] if all(text in others for others in caveats)]
    seeded = any(len(group) > 1 for group in groups)

    notes = [f"Scores on {len(aligned.image_ids):,} images, on pycocoevalcap's scale."]
    if seeded:
        notes.append("A row of several seeds gives their mean and sample standard deviation.")
    if len(groups) > MOST_TESTED:
        notes.append(f"Differences are not tested among more than {MOST_TESTED} rows.")
    worse = (
        f"Significantly below the best in its column (paired permutation test over images, Holm's correction, "
        f"p at most {1 - resampling.confidence:.4g}){', with every seed below every seed of the best' * seeded}."
    )
    table_rows = [
        Row(list(labels), group, list(cells), [text for text in own if text not in shared])
        for (labels, _), group, own, *cells in zip(rows, groups, caveats, *summary.columns.values(), strict=True)
    ]
    notes += [*shared, *lineup.notes, f"Signature: {summary.signature}"]
    return PaperTable(list(headings), list(summary.columns), table_rows, worse if summary.tested else None, notes)
