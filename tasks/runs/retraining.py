"""Which run a deployment needs after a build. The store alone says, so a crash at any point loses nothing."""

from ...storage.examples import Examples
from ...storage.runs import Run, RunRecord
from ...storage.snapshots import Snapshot
from ...storage.store import Store
from ..stages.concepts import MODEL
from .intent import TrainRequest, intend
from .stored import split_compute


def run_to_keep(request: TrainRequest, min_change: float) -> Run:
    """The run for today's data, or the latest like it if less than `min_change` of train has changed since.

    Where an earlier run serves, this finds it without importing torch.
    """
    store, today = request.store, request.store.snapshot()
    changes = {key: str(value) for key, value in split_compute(request.changes)[0].items()}
    asked = (request.model, request.preset, changes, None)
    kin = [r for r in map(Run.record, store.runs()) if (r.model, r.preset, r.changes, r.parent) == asked]
    kin = [record for record in kin if _reads_the_same(record, store.snapshot(record.snapshot), today)]
    if latest := max(kin, key=lambda r: (r.snapshot, r.state == "finished", r.created), default=None):
        current = latest.snapshot == today.number
        if current or (min_change and changed_share(store, latest.snapshot, today.number) < min_change):
            return store.run(latest.run)
    return store.place_for_run(intend(request).record.run)


def _reads_the_same(record: RunRecord, then: Snapshot, now: Snapshot) -> bool:
    """Whether the run's extractors and concept model are still the store's."""
    names = [name for name, table in then.tables.items() if record.features.get(table.kind) == table.made_by]
    if not all(name in now.tables and now.tables[name].made_by == then.tables[name].made_by for name in names):
        return False
    return record.concepts is None or then.tables.get(MODEL) == now.tables.get(MODEL)


def changed_share(store: Store, before: int, after: int) -> float:
    """The share of train's pairs of picture and caption that were added or removed. An edit counts once."""
    old, new = (_pairs(Examples.read(store, store.snapshot(number), ["train"])) for number in (before, after))
    return max(len(new - old), len(old - new)) / max(1, len(old))


def _pairs(examples: Examples) -> set[tuple[str, str]]:
    captions, starts = examples.captions["key"].to_pylist(), examples.starts
    return {(key, caption) for n, key in enumerate(examples.keys) for caption in captions[starts[n] : starts[n + 1]]}
