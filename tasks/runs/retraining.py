"""Whether a deployment needs a new run after a build. The store alone says, so a crash at any point loses nothing.

Nothing here imports torch for a built-in model, since most scheduled builds find nothing to do.
"""

from typing import NamedTuple

import pyarrow.compute as pc

from ...models import user_code
from ...models.captioners import captioner_class
from ...storage.examples import Examples
from ...storage.runs import Run, RunRecord
from ...storage.shards import among
from ...storage.snapshots import Snapshot
from ...storage.store import Store
from ..build.dataset import Dataset
from ..stages.concepts import MODEL
from .family import family_of
from .needs import stages_for
from .request import TrainRequest, is_asked_for, resolved


class Verdict(NamedTuple):
    run: Run | None  # the earlier run that serves, if one does
    reason: str  # why it does, or why none does


def run_to_keep(request: TrainRequest, min_change: float) -> Verdict:
    """The run of today's snapshot, or the latest like it if less than `min_change` of train has changed since."""
    request = resolved(request)
    store = request.store
    today = store.snapshot()
    records = (run.record() for run in store.runs())
    asked = [record for record in records if not record.imported and is_asked_for(record, request)]
    if not asked:
        return Verdict(None, "the store had no run of it with these settings")
    alike = [record for record in asked if _is_made_the_same(record, store.snapshot(record.snapshot), today)]
    if not alike:
        return Verdict(None, "the features or the code that it uses have changed")
    latest = max(alike, key=lambda record: (record.snapshot, record.state == "finished", record.created))
    if latest.snapshot == today.number:
        return Verdict(store.run(latest.run), "its data and settings are unchanged")
    share = changed_share(store, latest.snapshot, today.number)
    changed = f"{share:.2%} of train has changed since {latest.run}"
    if share < min_change:
        return Verdict(store.run(latest.run), f"{changed}, and retraining waits for {min_change:.2%}")
    return Verdict(None, changed if share else f"the data has changed outside train since {latest.run}")


def stages_to_build(request: TrainRequest, dataset: Dataset) -> set[str]:
    """The stages that the model reads, for a dataset that is ingested and not yet published."""
    train = dataset.images.filter(pc.field("split") == "train")
    captions = dataset.captions.filter(among("image_id", train["image_id"]))
    images = max(1, len(captions["image_id"].unique()))
    return stages_for(request.model, request.preset, request.changes, images, len(captions))


def _is_made_the_same(record: RunRecord, then: Snapshot, now: Snapshot) -> bool:
    """Whether the run's extractors, cleaning, tagger, concept model and code are still today's."""
    names = [name for name, table in then.tables.items() if record.features.get(table.kind) == table.made_by]
    names += [name for name in family_of(record.model).training_tables() if name in ("tokens", "tags")]
    if not all(name in now.tables and now.tables[name].made_by == then.tables[name].made_by for name in names):
        return False
    if record.code and record.code != user_code.revision_of(captioner_class(record.model)):
        return False
    return record.concepts is None or then.tables.get(MODEL) == now.tables.get(MODEL)


def changed_share(store: Store, before: int, after: int) -> float:
    """The share of train's pairs of picture and caption that were added or removed. An edit counts once."""
    old, new = (_pairs(Examples.read(store, store.snapshot(number), ["train"])) for number in (before, after))
    return max(len(new - old), len(old - new)) / max(1, len(old))


def _pairs(examples: Examples) -> set[tuple[str, str]]:
    captions, starts = examples.captions["key"].to_pylist(), examples.starts
    return {(key, caption) for n, key in enumerate(examples.keys) for caption in captions[starts[n] : starts[n + 1]]}
