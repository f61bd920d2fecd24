"""A stored run, brought back: how it is found, its settings, and its view of any snapshot."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from ...models.captioners.settings import DecodeSettings
from ...storage.errors import DataError
from ...storage.examples import Examples
from ...storage.folder import Folder
from ...storage.picture_features import StoredFeatures
from ...storage.runs import Run, RunRecord
from ...storage.shards import DamagedError
from ...storage.snapshots import Snapshot, Table
from ...storage.store import Store
from ...training.settings import TrainSettings
from ..build.step import ComputeSettings
from ..settings import differences, flatten, from_dict, override
from ..stages.regions import trained_on_coco
from .selection import pinned_selection, training_examples

LATEST = "latest"


def find_run(name: str, store: Store | None) -> Run:
    """By its name in the store, as `latest` or `latest:MODEL`, or by the path of a run's folder."""
    in_store = store is not None and "/" not in name
    if store and in_store and (_means_latest(name) or _has_run(store, name)):
        return run_in(store, name)
    if (run := Run(Folder.at(name))).exists():
        return run
    if store and in_store:
        return store.run(name)
    raise DataError(f"{name} is not a run's folder. To use a run by its name, add --store DIR")


def run_in(store: Store, name: str) -> Run:
    """One of the store's own runs. A run that an earlier release let be called `latest` keeps its name."""
    if _means_latest(name) and not _has_run(store, name):
        return latest_run(store, model=name.partition(":")[2])
    return store.run(name)


def own_names(store: Store, names: Iterable[str]) -> list[str]:
    """What the store calls these runs, each once."""
    return list(dict.fromkeys(run_in(store, name).name for name in names))


def _means_latest(name: str) -> bool:
    return name.partition(":")[0] == LATEST


def _has_run(store: Store, name: str) -> bool:
    return ":" not in name and store.place_for_run(name).exists()


def latest_run(store: Store, model: str = "") -> Run:
    """The run that finished last: of this model, or of any."""
    records = {run: run.record() for run in store.runs()}
    finished = {run: record for run, record in records.items() if record.state == "finished" and not record.imported}
    chosen = [run for run, record in finished.items() if model in ("", record.model)]
    if not chosen:
        wanted = f"finished {model} run" if model else "finished run"
        models = ", ".join(sorted({record.model for record in finished.values()}))
        remedy = f"It has runs of: {models}" if models else "Make one with: capmill train auto --store DIR"
        raise DataError(f"{store} has no {wanted}. {remedy}")
    return max(chosen, key=lambda run: finished[run].finished or finished[run].created)


def home_of(run: Run) -> Store | None:
    """The store that a run is in, unless it was exported."""
    store = Store(run.folder.parent.parent)
    return store if run.folder.parent.name == "runs" and store.numbers() else None


def tables_made_by(features: dict[str, dict[str, Any]], store: Store, snapshot: Snapshot) -> dict[str, Table]:
    """For each kind, the snapshot's table that was made in just that way, whichever feature set it is in."""
    found = {}
    for kind, made_by in features.items():
        tables = [table for table in snapshot.tables.values() if table.kind == kind]
        found[kind] = next((table for table in tables if table.made_by == made_by), None)
        if found[kind] is None:
            changes = "; ".join(differences(tables[0].made_by, made_by)) if tables else "it has none"
            raise DataError(
                f"{store} has no {kind} features made as the run's were ({changes}). Build it with the run's "
                f"settings, as the default ones or as a feature set: --set sets.NAME.{kind}.KEY=VALUE"
            )
    return found


def coco_caveat(features: dict[str, dict[str, Any]], snapshot: Snapshot) -> str | None:
    if snapshot.coco and "regions" in features and trained_on_coco(features["regions"]):
        return "The detector was trained on COCO train2017, which holds most of Karpathy's val and test images."
    return None


@dataclass(frozen=True)
class Split:
    """Captioned pictures, and where their features are."""

    store: Store
    snapshot: Snapshot
    examples: Examples

    @classmethod
    def read(cls, store: Store, snapshot: Snapshot, name: str) -> "Split":
        return cls(store, snapshot, Examples.read(store, snapshot, [name]))


@dataclass(frozen=True)
class StoredRun:
    run: Run

    def __post_init__(self) -> None:
        self.run.check_has_model()

    @cached_property
    def record(self) -> RunRecord:
        return self.run.record()

    @cached_property
    def settings(self) -> TrainSettings:
        return from_dict(TrainSettings, self.record.settings)

    @cached_property
    def words(self) -> list[str]:
        return self.run.words()

    @cached_property
    def train(self) -> Split | None:
        """What it learnt from, which only a run that is still in its own store can say."""
        store = home_of(self.run)
        if store is None or self.record.snapshot not in store.numbers():
            return None
        snapshot = store.snapshot(self.record.snapshot)
        try:
            examples, _ = self.examples_in(store, snapshot)
        except DamagedError:
            raise
        except DataError:  # too few pictures
            return None
        # A run's folder can be copied into another store, whose snapshot of that number holds other pictures.
        trained = set(self.run.table("trained")["key"].to_pylist())
        return Split(store, snapshot, examples) if trained.issuperset(examples.keys) else None

    def examples_in(self, store: Store, snapshot: Snapshot) -> tuple[Examples, Examples]:
        """What it trains and validates on, given its own snapshot."""
        return training_examples(store, snapshot, self.settings.validation_images, pinned_selection(self.run))

    def features_in(self, store: Store, snapshot: Snapshot, images: pa.Table) -> StoredFeatures:
        return StoredFeatures(store, tables_made_by(self.record.features, store, snapshot), images)


def ensemble(names: str, store: Store | None) -> list[StoredRun]:
    """One run, or several joined by commas."""
    first, *others = [StoredRun(find_run(name.strip(), store)) for name in names.split(",")]
    for member in others:
        if not (first.words and member.words):
            raise DataError("Only runs that have word lists can be an ensemble. Name one run")
        if member.words != first.words:
            same_rule = member.record.cleaning == first.record.cleaning
            alike = "vocabulary settings" if same_rule else "cleaning rule"
            raise DataError(
                f"{member.run.name} and {first.run.name} have different word lists, so they cannot be an "
                f"ensemble. Train them on the same data with the same {alike}"
            )
    return [first, *others]


def compute_changes(changes: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flatten(changes) if key.startswith("compute.")}


def split_compute(changes: Mapping[str, Any]) -> tuple[dict[str, Any], ComputeSettings]:
    """`compute.` settings say how to run, and are no part of what a run is."""
    compute = compute_changes(changes)
    others = {key: value for key, value in flatten(changes) if key not in compute}
    return others, override(_Use(DecodeSettings(), ComputeSettings()), compute).compute


def decoding_settings(stored: StoredRun, changes: Mapping[str, Any]) -> tuple[DecodeSettings, ComputeSettings]:
    use = override(_Use(stored.settings.decode, ComputeSettings()), changes)
    return use.decode, use.compute


@dataclass(frozen=True)
class _Use:
    """What can be set when a finished run is used."""

    decode: DecodeSettings
    compute: ComputeSettings
