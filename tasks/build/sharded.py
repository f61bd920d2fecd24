"""The node of a stage whose steps work row by row, and so are sharded and reused."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from threading import Lock
from typing import TYPE_CHECKING

import pyarrow as pa

from ...storage.shards import lookup
from ...storage.snapshots import Table
from .dataset import Dataset
from .graph import Node
from .jobs import Job, Workers, in_batches
from .plan import plan
from .step import Step

if TYPE_CHECKING:
    from .build import Build
    from .draft import Draft

_SAMPLE = 2000  # captions, for a step's check


class Sharded(Node):
    def __init__(self, name: str, steps: Sequence[Step]) -> None:
        self.name = name
        self.steps = steps
        self.reads = tuple(dict.fromkeys(table for step in steps for table in (step.rows_of, *step.needs)))
        self.fills = tuple(step.name for step in steps)

    def prepared(self, build: "Build", planned: dict[str, Table]) -> "Sharded":
        steps = [step.given(build.store, planned) for step in self.steps if step.name not in build.imported]
        steps = [step.pinned(build.published.get(step.name)) for step in steps]
        planned |= {step.name: Table(step.kind, (), step.made_by) for step in steps}
        ready = Sharded(self.name, steps)
        ready.reads = self.reads
        ready.fills = self.fills
        return ready

    def check(self, build: "Build", dataset: Dataset) -> None:
        captions, compute = dataset.captions["raw"], build.request.recipe.compute
        for step in self.steps:
            keys = _rows(step, dataset)["key"]
            if plan(build.health, step.folder, keys, build.published.get(step.name)).missing:
                step.resolved().check(captions[:: max(1, len(captions) // _SAMPLE)].to_pylist())
                if step.uses_torch and not compute.cluster:
                    compute.hardware()

    def run(self, build: "Build", draft: "Draft", workers: Workers) -> None:
        for step in self.steps:
            self._run_step(step.given(build.store, draft.tables), build, draft, workers)

    def contradiction(self, build: "Build", dataset: Dataset, tables: Mapping[str, Table]) -> str | None:
        for step in self.steps:
            if step.name in tables and step.needs and set(step.needs) <= tables.keys() & build.published.keys():
                was, now = (step.given(build.store, each).made_by for each in (build.published, tables))
                if was != now:
                    return f"it was made from other {' and '.join(step.needs)}"
        return None

    def _run_step(self, step: Step, build: "Build", draft: "Draft", workers: Workers) -> None:
        rows, compute = _rows(step, draft.dataset), build.request.recipe.compute
        missing = sorted(draft.start(step.name, step.kind, step.folder, step.made_by, rows["key"]))
        if not missing or build.request.dry_run:
            return
        column = {"images": "path", "captions": "raw", "keys": "key"}[step.reads]
        items = list(zip(missing, lookup(rows, missing)[column].to_pylist(), strict=True))
        template = Job(step, (), build.store, draft.dataset.pictures, compute)
        batches = in_batches(items, compute.shard_rows or step.shard_rows)
        label = self.name if step.name == self.fills[0] else f"{self.name} ({step.name})"
        count, counting = 0, Lock()

        def advance(rows_done: int) -> None:
            nonlocal count
            with counting:
                count = min(count + rows_done, len(items))  # a shard that is tried again counts again
                workers.report(label, count, len(items))

        advance(0)
        results = list(workers.run([replace(template, items=tuple(batch)) for batch in batches], advance))
        draft.extend(step.name, (done.shard for done in results if done.shard))
        draft.notes += step.notes(draft.dataset.captions["raw"])
        draft.reject(self.name, {key: why for done in results for key, why in done.failed.items()})


def _rows(step: Step, dataset: Dataset) -> pa.Table:
    return dataset.captions if step.rows_of == "captions" else dataset.images
