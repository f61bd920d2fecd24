"""One build, from a recipe to a published snapshot. The flow calls its methods in order."""

from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace

from ...storage.folder import Folder
from ...storage.shards import from_rows
from ...storage.snapshots import Snapshot
from ...storage.store import Store
from ..settings import to_dict
from ..stages import concepts
from ..stages.captions import vocabulary
from ..stages.concepts import MEMBERS, MODEL, VECTORS
from ..stages.ingest import Dataset, ingest
from .draft import Draft
from .jobs import Done, Job, in_batches, run_job
from .recipe import Recipe, Stage, with_needs
from .shrink import check_shrink
from .step import Report, Step, no_report, unload
from .summary import Summary

_LANGUAGE_SAMPLE = 2000


@dataclass(frozen=True)
class Request:
    source: Folder
    store: Store
    recipe: Recipe
    stages: frozenset[Stage]
    allow_shrink: bool = False
    refit_concepts: bool = False
    verify: bool = False
    dry_run: bool = False


class Build:
    """Make it while holding the store's build lock. That checks every model, before any work starts."""

    dataset: Dataset

    def __init__(self, request: Request) -> None:
        self.request, self.store, self.recipe = request, request.store, request.recipe
        for path in () if request.dry_run else self.store.abandoned():
            self.store.root.remove(path)
        self.previous = self.store.latest()
        published, steps = self.previous.tables if self.previous else {}, self.recipe.steps()
        self.draft = Draft(self.store, published, request.verify, request.dry_run)
        self.stages = with_needs(set(request.stages) | ({"clean"} if "tokens" in published else set()))
        self.imported = sorted(name for name, table in published.items() if table.imported)
        self.steps = [self._pin(step) for step in steps if step.stage in self.stages and step.name not in self.imported]
        # A stage that is left out keeps what it has; a feature set that left the recipe does not.
        kept = {*(step.name for step in steps), MODEL, MEMBERS, VECTORS, *self.imported}
        self.draft.tables = {name: table for name, table in published.items() if name in kept}

    def ingest(self) -> None:
        request = self.request
        self.dataset = ingest(request.source, self.recipe.source, self.store, save_cache=not request.dry_run)
        self._check_dataset()
        captions = self.dataset.captions["raw"]
        sample = captions[:: max(1, len(captions) // _LANGUAGE_SAMPLE)].to_pylist()
        for step in self.steps:
            if self.draft.plan(step.name, step.folder, set(self._inputs(step))).missing:
                step.resolved().check(sample)
                if step.uses_torch and not self.recipe.compute.cluster:
                    self.recipe.compute.hardware()

    def jobs(self, step: Step) -> list[Job]:
        """Starts the step's table from the shards that can be kept, and returns the rest of its work."""
        inputs, compute = self._inputs(step), self.recipe.compute
        missing = self.draft.start(step.name, step.kind, step.folder, step.made_by, set(inputs))
        items = [] if self.request.dry_run else [(key, inputs[key]) for key in sorted(missing)]
        batches = in_batches(items, compute.shard_rows or step.shard_rows)
        return [Job(step, tuple(batch), self.store, self.dataset.pictures, compute) for batch in batches]

    def record(self, step: Step, arriving: Iterable[Done], report: Report = no_report) -> None:
        results, count, total = [], 0, self.draft.work[-1].computed
        if total:
            report(step.name, 0, total)
        for done in arriving:
            results.append(done)
            count += (done.shard.rows if done.shard else 0) + len(done.failed)
            report(step.name, count, total)
        self.draft.extend(step.name, (done.shard for done in results if done.shard))
        self.dataset.drop({key: why for done in results for key, why in done.failed.items()}, step.stage)
        self.dataset.check_rejects(self.recipe.source.max_rejected)

    def model_concepts(self) -> None:
        unload()
        if "concepts" in self.stages:
            concepts.update(self.draft, self.dataset, self.recipe.concepts, self.request.refit_concepts)

    def publish(self) -> Summary:
        """Publishes a snapshot, unless it would be the same as the last."""
        dataset, draft = self.dataset, self.draft
        draft.discard_damaged(["images", "captions", "rejects", "vocabulary"])
        snapshot = None if self.request.dry_run else self._publish()
        self._note_untouched()
        return Summary(
            store=str(self.store),
            snapshot=snapshot.number if snapshot else None,
            published=snapshot not in (None, self.previous),
            splits=dict(Counter(sorted(dataset.images["split"].to_pylist()))),
            captions=len(dataset.captions),
            rejects=len(dataset.rejects + dataset.lost_images),
            work=draft.work,
            notes=dataset.notes + draft.notes,
        )

    def _publish(self) -> Snapshot:
        dataset, store, tables = self.dataset, self.store, self.draft.tables
        self._check_dataset()
        rejects = from_rows("rejects", sorted(dataset.rejects + dataset.lost_images))
        whole = {"images": dataset.images, "captions": dataset.captions, "rejects": rejects}
        if "tokens" in tables:
            whole["vocabulary"] = vocabulary(dataset.images, dataset.captions, store.read(tables["tokens"]))
        tables |= {kind: store.write_table(kind, table.combine_chunks()) for kind, table in whole.items()}
        recipe = {name: value for name, value in to_dict(self.recipe).items() if name != "compute"}
        source, notes = self.request.source.url, tuple(dataset.notes)
        snapshot = Snapshot(source, dataset.pictures.url, recipe, tables, notes, dataset.coco)
        if self.previous and snapshot == self.previous:
            snapshot = self.previous
            store.refresh_views()  # the last build may have been killed just before it wrote them
        else:
            snapshot = store.publish(snapshot, self.previous)
        self.draft.health.remember(shard.path for table in tables.values() for shard in table.shards)
        return snapshot

    def _note_untouched(self) -> None:
        draft = self.draft
        stage_of = {step.name: step.stage for step in self.recipe.steps()} | {MODEL: "concepts", VECTORS: "concepts"}
        made = stage_of.keys() & draft.tables.keys() - self.imported
        left_out = sorted(name for name in made if stage_of[name] not in self.stages)
        if left_out:
            stages = ", ".join(sorted({stage_of[name] for name in left_out}))
            draft.notes.append(f"Kept as they were, and not brought up to date: {stages}.")
        draft.notes += [f"{name} holds imported features, which no build replaces." for name in self.imported]
        for name in left_out + self.imported:
            remedy = "Import it again" if name in self.imported else f"Build with {stage_of[name]} among --stages"
            for path in draft.damaged([name]):
                draft.warn(f"{path} is damaged or missing. {remedy}.")

    def _pin(self, step: Step) -> Step:
        """A store keeps the weights that it has, though the hub may have newer ones."""
        table = self.draft.published.get(step.name)
        if table and table.made_by | {"revision": None} == step.made_by and step.may_keep(table.made_by["revision"]):
            return replace(step, revision=table.made_by["revision"])
        return step.resolved()

    def _inputs(self, step: Step) -> dict[str, str]:
        table, column = (self.dataset.images, "path") if step.reads == "images" else (self.dataset.captions, "raw")
        return dict(zip(table["key"].to_pylist(), table[column].to_pylist(), strict=True))

    def _check_dataset(self) -> None:
        self.dataset.check_rejects(self.recipe.source.max_rejected)
        if self.previous and not self.request.allow_shrink:
            other = self.previous.source if self.previous.source != self.request.source.url else None
            check_shrink(self.draft, self.dataset, other)


def build_here(request: Request) -> Summary:
    """The whole build in this process, with no Prefect. A dry run says what it would do, and writes nothing."""
    with nullcontext() if request.dry_run else request.store.build_lock():
        build = Build(request)
        build.ingest()
        for step in build.steps:
            build.record(step, map(run_job, build.jobs(step)))
        build.model_concepts()
        return build.publish()
