"""Writes a store's report. The page is `report/`'s; this gives it what that package cannot work out."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...report.findings import Audited
from ...report.page import Inspectors, Page, gather
from ...report.render import is_report, render
from ...storage.errors import DataError
from ...storage.folder import Folder
from ...storage.outputs import check_output, write_output
from ...storage.snapshots import Snapshot
from ...storage.store import Store
from ..runs.evaluations import is_current
from ..runs.stored import own_names
from .attention import explain
from .audit import AuditSettings, audit

SCORE_HEADER = ("run", "split", "decoding", "CIDEr", "95% interval", "caveats")
# The pairs of pictures that the report's audit compares. Its other checks are bounded in proportion.
AUDIT_LIMIT = 200


@dataclass(frozen=True)
class Written:
    path: str
    headline: str
    notes: list[str]  # what the page had to leave out
    scores: list[tuple[Any, ...]]  # under `SCORE_HEADER`


def write_report(
    store: Store, snapshot: Snapshot, output: str | os.PathLike[str], runs: Sequence[str] | None = None
) -> Written:
    if not Folder.at(output).name.lower().endswith((".html", ".htm")):
        raise DataError(f"{output} is not the name of a web page. Name a file that ends in .html")
    check_output(output, is_report)
    inspectors = Inspectors(partial(explain, store), is_current, partial(_audit, store, snapshot))
    page = gather(store, snapshot, own_names(store, runs or []), inspectors)
    path = write_output(output, render(page), is_report)
    totals = ", ".join(f"{count:,} {name.removesuffix('s' * (count == 1))}" for name, count in page.totals.items())
    return Written(path, f"Snapshot {snapshot.number} of {page.title}: {totals}.", page.notes, _scores(page))


def _audit(store: Store, snapshot: Snapshot) -> Audited:
    found = audit(store, snapshot, AuditSettings(), limit=AUDIT_LIMIT)
    return Audited(found.duplicates, found.misfits, found.notes)


def _scores(page: Page) -> list[tuple[Any, ...]]:
    rows = []
    for each in (each for group in page.groups for each in group.evaluations if "CIDEr" in each.scores):
        value, low, high = each.scores["CIDEr"]
        interval = "" if low is None else f"{low:.4f} to {high:.4f}"
        split = " of ".join(filter(None, (each.details["split"], each.details["other_store"])))
        rows.append((each.name, split, each.decoding, value, interval, " ".join(each.caveats)))
    return rows
