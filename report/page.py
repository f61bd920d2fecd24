"""Gathers the sections of the page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..storage.errors import DataError
from ..storage.folder import Folder
from ..storage.runs import Run
from ..storage.snapshots import Snapshot
from ..storage.sql import query
from ..storage.store import Store
from .concepts import Concept, describe_concepts
from .dataset import Dataset, Rows, describe_dataset
from .evaluations import Evaluation, EvaluationReader
from .findings import Audited, Findings, describe_findings
from .pictures import Gallery, Picture
from .runs import ListedRun, RunDetail, describe_run, list_run
from .scores import Group, grouped
from .words import Explained, WordView, word_view

DETAILED_RUNS = 6


class Inspectors(NamedTuple):
    """The work that needs a model or a run's settings, which this package cannot import."""

    explain: Callable[[Run], list[Explained]]
    is_current: Callable[[Run, dict[str, Any]], bool]  # whether a row of `evaluations` is of today's weights
    audit: Callable[[], Audited]


@dataclass
class Page:
    store: Store
    snapshot: Snapshot
    dataset: Dataset
    concepts: list[Concept]
    findings: Findings | None = None
    runs: list[ListedRun] = field(default_factory=list)
    details: list[RunDetail] = field(default_factory=list)
    word_views: dict[str, list[WordView]] = field(default_factory=dict)  # by run
    groups: list[Group] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what the page had to leave out

    @property
    def title(self) -> str:
        return Folder(self.snapshot.source).name

    @property
    def totals(self) -> dict[str, int]:
        counts = {name: sum(split[name] for split in self.dataset.splits) for name in ("images", "captions")}
        rejected = self.dataset.rejects[0]["total"] if self.dataset.rejects else 0
        return counts | {"rejected": rejected, "concepts": len(self.concepts), "runs": len(self.runs)}

    def has_score(self, name: str) -> bool:
        return any(group.has(name) for group in self.groups)

    def has_decoding(self, term: str) -> bool:
        return any(term in each.decoding for group in self.groups for each in group.evaluations)

    def leave_out(self, what: str, error: DataError) -> None:
        """Paths start from the store, since the page may be shared."""
        self.notes.append(f"{what}: {error}".replace(f"{self.store}/", ""))


def gather(store: Store, snapshot: Snapshot, names: Sequence[str], inspectors: Inspectors) -> Page:
    """Without `names`, every run is listed and scored, and the newest few are shown in detail."""

    def ask(sql: str, parameters: Any = None) -> Rows:
        return query(store, sql, parameters, snapshot.number).to_pylist()

    runs = [store.run(name) for name in names] if names else store.runs()
    gallery = Gallery(store, snapshot)
    dataset = describe_dataset(store, snapshot, ask, gallery)
    concepts = describe_concepts(store, snapshot, ask, gallery)
    page = Page(store, snapshot, dataset, concepts)
    try:
        page.findings = describe_findings(inspectors.audit(), gallery)
    except DataError as error:
        page.leave_out("The audit is left out", error)
    _list_runs(page, runs, inspectors)
    for listed in page.runs if names else page.runs[:DETAILED_RUNS]:
        _detail_run(page, listed, inspectors, gallery)
    members = query(store, "SELECT image_id, concept_id FROM image_concepts", None, snapshot.number)
    evaluations = [evaluation for listed in page.runs for evaluation in listed.evaluations]
    page.groups = grouped(evaluations, {detail.name for detail in page.details}, concepts, members)
    if gone := gallery.load():
        page.notes.append(f"{gone:,} of the pictures on this page have gone or changed since they were built.")
    page.pictures = [picture for picture in gallery.pictures.values() if picture.url]
    return page


def _list_runs(page: Page, runs: list[Run], inspectors: Inspectors) -> None:
    reader = EvaluationReader(page.store)
    for run in runs:
        try:
            page.runs.append(list_run(run, _current_evaluations(page, run, reader, inspectors), reader))
        except DataError as error:
            page.leave_out(f"{run.name} is left out", error)
    page.runs.sort(key=lambda listed: listed.record.created, reverse=True)


def _current_evaluations(page: Page, run: Run, reader: EvaluationReader, inspectors: Inspectors) -> list[Evaluation]:
    rows = {name: run.evaluation_table(name, "evaluations").to_pylist()[0] for name in run.evaluations()}
    current = [reader.read(run, row, name) for name, row in rows.items() if inspectors.is_current(run, row)]
    if rows and not current:
        page.notes.append(f"{run.name} has no scores here: its weights have changed since it was evaluated.")
    return current


def _detail_run(page: Page, listed: ListedRun, inspectors: Inspectors, gallery: Gallery) -> None:
    name = listed.run.name
    try:
        if views := [word_view(each, gallery) for each in inspectors.explain(listed.run) if each.words]:
            page.word_views[name] = views
    except DataError as error:
        page.leave_out(f"{name} is not shown word by word", error)
    try:
        page.details.append(describe_run(listed, gallery))
    except DataError as error:
        page.leave_out(f"{name} is not shown in detail", error)
