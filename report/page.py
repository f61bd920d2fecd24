"""Gathers the sections, and renders them as one page."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from ..storage.errors import DataError
from ..storage.folder import Folder
from ..storage.runs import Run, RunRecord
from ..storage.snapshots import Snapshot
from ..storage.sql import query
from ..storage.store import Store
from . import layout
from .concepts import Concept, describe_concepts
from .dataset import Dataset, Rows, describe_dataset
from .pictures import Gallery, Picture
from .runs import Explain, RunDetail, describe_run
from .scores import FEWEST_FOR_INTERVAL, Evaluation, Group, grouped, read_evaluation

DETAILED_RUNS = 6
_TEMPLATES = Path(__file__).with_name("templates")


class ListedRun(NamedTuple):
    run: Run
    record: RunRecord
    state: str
    evaluations: list[Evaluation]


@dataclass
class Page:
    snapshot: Snapshot
    dataset: Dataset
    concepts: list[Concept]
    runs: list[ListedRun] = field(default_factory=list)
    details: list[RunDetail] = field(default_factory=list)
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

    def html(self) -> str:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_TEMPLATES),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["grouped"] = "{:,}".format
        environment.globals.update(layout=layout, fewest_for_interval=FEWEST_FOR_INTERVAL)
        # The page's policy lets this one script run, and nothing be fetched.
        script = (_TEMPLATES / "map.js").read_text(encoding="utf-8")
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        return environment.get_template("page.html").render(page=self, script=script, script_digest=digest)


def gather(store: Store, snapshot: Snapshot, names: Sequence[str] | None, explain: Explain) -> Page:
    """Without `names`, every run is listed and scored, and the newest few are shown in detail."""

    def ask(sql: str, parameters: Any = None) -> Rows:
        return query(store, sql, parameters, snapshot.number).to_pylist()

    runs = [store.run(name) for name in dict.fromkeys(names)] if names else store.runs()
    gallery = Gallery(store, snapshot)
    dataset = describe_dataset(store, snapshot, ask, gallery)
    concepts = describe_concepts(store, snapshot, ask, gallery)
    page = Page(snapshot, dataset, concepts)
    _list_runs(page, store, runs)
    for listed in page.runs if names else page.runs[:DETAILED_RUNS]:
        _detail_run(page, listed, explain, gallery)
    members = query(store, "SELECT image_id, concept_id FROM image_concepts", None, snapshot.number)
    evaluations = [evaluation for listed in page.runs for evaluation in listed.evaluations]
    page.groups = grouped(evaluations, {detail.name for detail in page.details}, concepts, members)
    if gone := gallery.load():
        page.notes.append(f"{gone:,} of the pictures on this page have gone or changed since they were built.")
    page.pictures = [picture for picture in gallery.pictures.values() if picture.url]
    return page


def _list_runs(page: Page, store: Store, runs: list[Run]) -> None:
    for run in runs:
        try:
            evaluations = [read_evaluation(store, run, name) for name in run.evaluations()]
            page.runs.append(ListedRun(run, run.record(), run.state(), evaluations))
        except DataError as error:
            page.notes.append(f"{run.name} is left out: {error}")
    page.runs.sort(key=lambda listed: listed.record.created, reverse=True)


def _detail_run(page: Page, listed: ListedRun, explain: Explain, gallery: Gallery) -> None:
    try:
        explained = explain(listed.run)
    except DataError as error:
        explained = []
        page.notes.append(f"{listed.run.name} is not shown word by word: {error}")
    try:
        page.details.append(describe_run(listed.run, listed.evaluations, explained, gallery))
    except DataError as error:
        page.notes.append(f"{listed.run.name} is not shown in detail: {error}")
