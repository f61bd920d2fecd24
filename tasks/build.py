"""One build, from a recipe to a published snapshot. The flow calls its methods in order."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import pyarrow.compute as pc

from ..storage.errors import DataError
from ..storage.folder import Folder
from ..storage.health import Health
from ..storage.keys import fingerprint
from ..storage.shards import from_rows
from ..storage.snapshots import Snapshot, Table
from ..storage.store import Store
from . import concepts
from .captions import vocabulary
from .concepts import MEMBERS, MODEL, VECTORS
from .ingest import Dataset, ingest
from .jobs import Done, Job, in_batches
from .plan import Plan, plan
from .recipe import Recipe, Stage, with_needs
from .settings import differences, to_dict
from .step import Report, Step, no_report, unload

MAX_SHRINK = 0.1
_LANGUAGE_SAMPLE = 2000
log = logging.getLogger(__name__)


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


@dataclass(frozen=True)
class Work:
    table: str
    computed: int
    reused: int
    why: str


@dataclass(frozen=True)
class Summary:
    store: str
    snapshot: int | None  # none for a dry run
    published: bool
    splits: dict[str, int]
    captions: int
    rejects: int
    work: list[Work]
    notes: list[str] = field(default_factory=list)

    def headline(self) -> str:
        splits = ", ".join(
            f"{self.splits[name]:,} {name}" for name in ("train", "val", "test", "unassigned") if name in self.splits
        )
        state = (
            "Dry run"
            if self.snapshot is None
            else f"Snapshot {self.snapshot} {'published' if self.published else 'is up to date'}"
        )
        images = f"{sum(self.splits.values()):,} images ({splits})"
        return f"{state}: {images}, {self.captions:,} captions, {self.rejects:,} rejected."

    def table(self) -> tuple[list[str], list[list[object]]]:
        rows: list[list[object]] = [[work.table, work.computed, work.reused, work.why] for work in self.work]
        return ["table", "to compute" if self.snapshot is None else "computed", "reused", "why"], rows


class Build:
    """Make it while holding the store's build lock. That checks every model, before any work starts."""

    dataset: Dataset

    def __init__(self, request: Request) -> None:
        self.request, self.store, self.recipe = request, request.store, request.recipe
        self.previous = self.store.latest()
        self.health = Health(self.store, thorough=request.verify)
        self.published = self.previous.tables if self.previous else {}
        self.stages = with_needs(set(request.stages) | ({"clean"} if "tokens" in self.published else set()))
        steps, imported = (
            self.recipe.steps(),
            {name for name, table in self.published.items() if table.imported},
        )
        self.steps = [self._pin(step) for step in steps if step.stage in self.stages and step.name not in imported]
        # A stage that is left out keeps what it has; a feature set that left the recipe does not.
        kept = {step.name for step in steps} | {MODEL, MEMBERS, VECTORS} | imported
        self.tables = {name: table for name, table in self.published.items() if name in kept}
        self.work: list[Work] = []
        self.notes = [f"{name} holds imported features, which no build replaces." for name in sorted(imported)]

    def ingest(self) -> None:
        request = self.request
        self.dataset = ingest(request.source, self.recipe.source, self.store, save_cache=not request.dry_run)
        self._check_dataset()
        captions = self.dataset.captions["raw"]
        sample = captions[:: max(1, len(captions) // _LANGUAGE_SAMPLE)].to_pylist()
        for step in self.steps:
            if self._plan(step.name, step.folder, set(self._inputs(step))).missing:
                step.resolved().check(sample)
                if step.uses_torch and not self.recipe.compute.cluster:
                    self.recipe.compute.hardware()

    def jobs(self, step: Step) -> list[Job]:
        """Starts the step's table from the shards that can be kept, and returns the rest of its work."""
        inputs, compute = self._inputs(step), self.recipe.compute
        missing = self._start(step.name, step.kind, step.folder, step.made_by, set(inputs))
        items = [] if self.request.dry_run else [(key, inputs[key]) for key in sorted(missing)]
        batches = in_batches(items, compute.shard_rows or step.shard_rows)
        return [Job(step, tuple(batch), self.store, self.dataset.pictures, compute) for batch in batches]

    def record(self, step: Step, arriving: Iterable[Done], report: Report = no_report) -> None:
        results, count, total = [], 0, self.work[-1].computed
        if total:
            report(step.name, 0, total)
        for done in arriving:
            results.append(done)
            count += (done.shard.rows if done.shard else 0) + len(done.failed)
            report(step.name, count, total)
        results.sort(key=lambda done: done.shard.path if done.shard else "")
        table = self.tables[step.name]
        self.tables[step.name] = replace(table, shards=(*table.shards, *(d.shard for d in results if d.shard)))
        self.dataset.drop({key: why for done in results for key, why in done.failed.items()}, step.stage)
        self.dataset.check_rejects(self.recipe.source.max_rejected)

    def model_concepts(self) -> None:
        unload()
        if "concepts" not in self.stages:
            return
        settings, keys = self.recipe.concepts, set(self.dataset.images["key"].to_pylist())
        wanted = concepts.made_by(settings, self.tables["clip"].made_by)
        lost = [s.path for n in (MODEL, MEMBERS) for s in self._shards(n) if not self.health.is_sound(s.path)]
        self._discard(lost)
        tables = {} if lost else self.tables
        drift, why = concepts.review(self.store, tables, self.dataset, wanted, settings.max_drift)
        if why := "it was asked for" if self.request.refit_concepts else why:
            self.work.append(Work(MODEL, len(concepts.train_keys(self.dataset)), 0, why))
            if self.request.dry_run:
                self.work.append(Work(VECTORS, len(keys), 0, "the model is new"))
                return
            self.tables |= concepts.fit(self.store, self.tables, self.dataset, settings)
        elif drift:
            self.notes.append(
                f"Concept drift: {drift:.1%} of train has changed since the model was fitted. "
                f"It is fitted again past {settings.max_drift:.0%}, or with --refit-concepts."
            )
        made_by = {"model": self.tables[MODEL].shards[0].path, "clip": self.tables["clip"].made_by}
        folder = f"shards/{VECTORS}/{fingerprint(made_by)}"
        missing = self._start(VECTORS, VECTORS, folder, made_by, keys, "the model is new" if why else None)
        if not self.request.dry_run:
            written = concepts.assign(self.store, self.tables, missing, folder)
            self.tables[VECTORS] = Table(VECTORS, (*self._shards(VECTORS), *written), made_by)

    def publish(self) -> Summary:
        """Publishes a snapshot, unless it would be the same as the last."""
        dataset, store = self.dataset, self.store
        rejects = sorted(dataset.rejects + dataset.lost_images)
        snapshot = None
        if not self.request.dry_run:
            self._check_dataset()
            whole = {
                "images": dataset.images,
                "captions": dataset.captions,
                "rejects": from_rows("rejects", rejects),
            }
            if "tokens" in self.tables:
                whole["vocabulary"] = vocabulary(dataset.images, dataset.captions, store.read(self.tables["tokens"]))
            self._discard(
                [s.path for n in whole for s in self._shards(n, self.published) if not self.health.is_sound(s.path)]
            )
            self.tables |= {kind: store.write_table(kind, table.combine_chunks()) for kind, table in whole.items()}
            recipe = {name: value for name, value in to_dict(self.recipe).items() if name != "compute"}
            snapshot = Snapshot(
                self.request.source.url,
                dataset.pictures.url,
                recipe,
                self.tables,
                tuple(dataset.notes),
                dataset.coco,
            )
            snapshot = self.previous if snapshot == self.previous else store.publish(snapshot, self.previous)
            store.refresh_views()
            self.health.remember(shard.path for table in self.tables.values() for shard in table.shards)
        left_out = sorted(
            {
                step.stage
                for step in self.recipe.steps()
                if step.name in self.tables and not self.tables[step.name].imported
            }
            - self.stages
        )
        stale = [f"Kept as they were, and not brought up to date: {', '.join(left_out)}."] if left_out else []
        return Summary(
            store=str(store),
            snapshot=snapshot.number if snapshot else None,
            published=snapshot not in (None, self.previous),
            splits=dict(Counter(sorted(dataset.images["split"].to_pylist()))),
            captions=len(dataset.captions),
            rejects=len(rejects),
            work=self.work,
            notes=dataset.notes + self.notes + stale,
        )

    def _pin(self, step: Step) -> Step:
        """A store keeps the weights that it has, though the hub may have newer ones."""
        table = self.published.get(step.name)
        if table and table.made_by | {"revision": None} == step.made_by and step.may_keep(table.made_by["revision"]):
            return replace(step, revision=table.made_by["revision"])
        return step.resolved()

    def _inputs(self, step: Step) -> dict[str, str]:
        table, column = (self.dataset.images, "path") if step.reads == "images" else (self.dataset.captions, "raw")
        return dict(zip(table["key"].to_pylist(), table[column].to_pylist(), strict=True))

    def _plan(self, name: str, folder: str, keys: set[str]) -> Plan:
        return plan(self.store, folder, keys, self.published.get(name), self.health)

    def _shards(self, name: str, tables: dict[str, Table] | None = None) -> tuple:
        table = (self.tables if tables is None else tables).get(name)
        return table.shards if table else ()

    def _start(
        self, name: str, kind: str, folder: str, made_by: dict, keys: set[str], why: str | None = None
    ) -> set[str]:
        found, before = self._plan(name, folder, keys), self.published.get(name)
        self._discard(found.damaged)
        self.tables[name] = Table(kind, tuple(found.kept), made_by)
        changes = "; ".join(differences(before.made_by, made_by)) if before else "first build"
        why = why or changes or ("damaged shards" if found.damaged else "new or changed content")
        self.work.append(Work(name, len(found.missing), len(keys) - len(found.missing), why if found.missing else ""))
        return found.missing

    def _discard(self, damaged: list[str]) -> None:
        for path in damaged:
            self.notes.append(f"{path} was damaged or missing, and is made again.")
            log.warning(self.notes[-1])
            if not self.request.dry_run:
                self.health.discard(path)

    def _check_dataset(self) -> None:
        dataset = self.dataset
        dataset.check_rejects(self.recipe.source.max_rejected)
        if not self.previous or self.request.allow_shrink:
            return
        images, captions = self.published["images"], self.published["captions"]
        image_count, caption_count = images.shards[0].rows, captions.shards[0].rows
        gone = image_count - len(dataset.images)
        if self.health.is_sound(images.shards[0].path):
            # A renamed picture keeps its key, and an edited one its id.
            stays = pc.field("key").isin(dataset.images["key"]) | pc.field("image_id").isin(dataset.images["image_id"])
            gone = len(self.store.read(images).filter(~stays))
        for noun, lost, had in (
            ("images", gone, image_count),
            ("captions", caption_count - len(dataset.captions), caption_count),
        ):
            if lost > MAX_SHRINK * had:
                other = f", which was built from {self.previous.source}" * (
                    self.previous.source != self.request.source.url
                )
                raise DataError(
                    f"This build would drop {lost:,} of the {had:,} {noun} in {self.store}{other}, so nothing was "
                    "published. If the source is whole and that is what you mean, add --allow-shrink"
                )


def dry_run(request: Request) -> Summary:
    """What a build would do, and why. It writes nothing."""
    build = Build(replace(request, dry_run=True))
    build.ingest()
    for step in build.steps:
        build.jobs(step)
    build.model_concepts()
    return build.publish()
