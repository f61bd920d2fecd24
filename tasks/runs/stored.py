"""A stored run, brought back: its settings, its model, and its view of any snapshot."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ...models import captioners
from ...models.captioners.settings import DecodeSettings
from ...storage.errors import DataError
from ...storage.folder import Folder
from ...storage.runs import Run, RunRecord
from ...storage.shards import vectors
from ...storage.snapshots import Snapshot, Table
from ...storage.store import Store
from ...training.settings import TrainSettings
from ..build.step import ComputeSettings
from ..settings import differences, flatten, from_dict, override
from ..stages.regions import trained_on_coco

if TYPE_CHECKING:
    from ...models.captioners.base import Captioner
    from ...models.captioners.retrieval import CaptionIndex
    from ...models.device import Hardware
    from ...training.inputs import InputLoader


def find_run(name: str, store: Store | None) -> Run:
    """By its name in the store, or by the path of a run's folder."""
    if store is not None and "/" not in name and store.place_for_run(name).exists():
        return store.run(name)
    if (run := Run(Folder.at(name))).exists():
        return run
    if store is None or "/" in name:
        raise DataError(f"{name} is not a run's folder. To use a run by its name, add --store DIR")
    return store.run(name)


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
class StoredRun:
    run: Run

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
    def concept_matrix(self) -> np.ndarray | None:
        return vectors(self.run.table("concept_model")["weights"]) if "concepts" in self.record.widths else None

    @cached_property
    def index(self) -> "CaptionIndex | None":
        from ...training.retrieval import load_index

        return load_index(self.run) if "retrieved" in self.record.widths else None

    def new_model(self) -> "Captioner":
        return captioners.create(self.record.model, self.settings.model, len(self.words), self.record.widths)

    def model(self, hardware: "Hardware", checkpoint: str = "best") -> "Captioner":
        from ...training.checkpoints import load_checkpoint, load_weights

        model = self.new_model()
        load_weights(model, load_checkpoint(self.run, self.run.checkpoint(checkpoint))[0])
        return model.to(hardware.device, hardware.dtype).eval().requires_grad_(False)

    def loader(self, store: Store, tables: dict[str, Table], images: pa.Table) -> "InputLoader":
        from ...training.inputs import InputLoader

        loader = InputLoader(store, tables, list(self.record.widths), images, self.concept_matrix, self.index)
        if self.settings.shuffled == "concepts" and "concepts" in loader.vectors:
            np.random.default_rng(self.settings.seed).shuffle(loader.vectors["concepts"])
        return loader

    def loader_in(self, store: Store, snapshot: Snapshot, images: pa.Table) -> "InputLoader":
        return self.loader(store, tables_made_by(self.record.features, store, snapshot), images)


def ensemble(names: str, store: Store | None) -> list[StoredRun]:
    """One run, or several joined by commas."""
    members = [StoredRun(find_run(name.strip(), store)) for name in names.split(",")]
    for member in members[1:]:
        if member.words != members[0].words:
            raise DataError(
                f"{member.run.name} and {members[0].run.name} have different word lists, so they cannot be an "
                "ensemble. Train them on the same data with the same vocabulary settings"
            )
    return members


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
