"""Which run a deployment needs after a build. The store alone says, so a crash at any point loses nothing."""

from ..storage.examples import Examples
from ..storage.runs import Run
from ..storage.store import Store
from .train import TrainRequest, intend


def run_to_keep(request: TrainRequest, min_change: float) -> Run:
    """The run for today's data, or the latest like it if less than `min_change` of train has changed since."""
    intent, store = intend(request), request.store
    wanted = intent.record
    run = store.place_for_run(wanted.run)
    if min_change and not run.exists():
        shared = ("model", "preset", "changes", "features", "parent")
        kin = [r for r in map(Run.record, store.runs()) if all(getattr(r, n) == getattr(wanted, n) for n in shared)]
        latest = max(kin, key=lambda record: (record.snapshot, record.created), default=None)
        if latest and changed_share(store, latest.snapshot, wanted.snapshot) < min_change:
            run = store.run(latest.run)
    return run


def changed_share(store: Store, before: int, after: int) -> float:
    """The share of train's pairs of picture and caption that were added or removed. An edit counts once."""
    old, new = (_pairs(Examples.read(store, store.snapshot(number), ["train"])) for number in (before, after))
    return max(len(new - old), len(old - new)) / max(1, len(old))


def _pairs(examples: Examples) -> set[tuple[str, str]]:
    captions, starts = examples.captions["key"].to_pylist(), examples.starts
    return {(key, caption) for n, key in enumerate(examples.keys) for caption in captions[starts[n] : starts[n + 1]]}
