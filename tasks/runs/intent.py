"""What run a request means: its settings, its data, its features and its name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...models.captioners import CAPTIONERS, captioner_class
from ...storage.errors import DataError
from ...storage.examples import Examples, table_of
from ...storage.keys import fingerprint
from ...storage.runs import RunRecord
from ...storage.snapshots import Snapshot
from ...storage.store import Store, now
from ...training.data import data_fingerprint, split_for_training
from ...training.presets import PRESETS
from ...training.settings import TrainSettings
from ..settings import differences, override, to_dict
from .stored import StoredRun, coco_caveat, find_run, split_compute

_FREE_OF_PARENT = ("dropout", "patch_dropout")


@dataclass(frozen=True)
class TrainRequest:
    model: str
    store: Store
    name: str | None = None  # unless given, it follows from the model, the data and the settings
    preset: str = "small"
    changes: Mapping[str, Any] = field(default_factory=dict)
    parent: str | None = None  # a run to start from


@dataclass(frozen=True)
class Intent:
    """A run as it would be made now."""

    record: RunRecord
    snapshot: Snapshot
    train: Examples
    parent: StoredRun | None


def check_names(models: Sequence[str], preset: str) -> None:
    for kind, names, known in (("model", models, CAPTIONERS), ("preset", [preset], PRESETS)):
        if unknown := set(names) - set(known):
            raise DataError(f"There is no {kind} {unknown.pop()!r}. Use one of: {', '.join(known)}")


def intend(request: TrainRequest) -> Intent:
    """A run that has the name already is read against its own snapshot, so that it can be resumed."""
    check_names([request.model], request.preset)
    store = request.store
    existing = store.place_for_run(request.name) if request.name else None
    resumed = existing is not None and existing.exists() and existing.record().state != "finished"
    snapshot = store.snapshot(existing.record().snapshot if existing and resumed else None)
    parent = StoredRun(find_run(request.parent, store)) if request.parent else None
    settings = _settings(request, snapshot, parent)
    train, validation = split_for_training(store, snapshot, settings.validation_images)
    record = RunRecord(
        run=request.name or "",
        model=request.model,
        snapshot=snapshot.number,
        preset=request.preset,
        changes={key: str(value) for key, value in split_compute(request.changes)[0].items()},
        settings=to_dict(settings),
        features=parent.record.features if parent else _features(request.model, settings, snapshot),
        concepts=_concept_model(request.model, snapshot, parent),
        widths={},
        data=data_fingerprint(train, validation),
        parent=parent.run.folder.url if parent else None,
        created=now(),
    )
    name = request.name or f"{request.model}-{fingerprint(identity(record))[:8]}"
    return Intent(replace(record, run=name, caveat=coco_caveat(record.features, snapshot)), snapshot, train, parent)


def identity(record: RunRecord) -> dict[str, Any]:
    """What makes two runs the same one."""
    return {name: getattr(record, name) for name in ("model", "settings", "features", "concepts", "data", "parent")}


def _settings(request: TrainRequest, snapshot: Snapshot, parent: StoredRun | None) -> TrainSettings:
    images = len(Examples.read(request.store, snapshot, ["train"]))
    settings = PRESETS[request.preset](request.model, max(1, images), snapshot.coco)
    changes = split_compute(request.changes)[0]
    if parent is None:
        return override(settings, changes)
    if parent.record.model != request.model:
        raise DataError(f"{parent.run.name} is a {parent.record.model} run, so only that model can start from it")
    gentler = replace(settings.xe, rate=settings.xe.rate / 4)
    settings = override(replace(settings, model=parent.settings.model, xe=gentler), changes)
    changed = differences(to_dict(parent.settings.model), to_dict(settings.model))
    if fixed := [change for change in changed if not change.startswith(_FREE_OF_PARENT)]:
        raise DataError(f"A run that starts from another keeps its shape, so this cannot change: model.{fixed[0]}")
    return settings


def _features(model: str, settings: TrainSettings, snapshot: Snapshot) -> dict[str, dict[str, Any]]:
    kinds = {"regions" if sight == "regions" else "clip" for sight in settings.model.sees}
    kinds |= {"clip"} if set(captioner_class(model).reads(settings.model)) - set(settings.model.sees) else set()
    names = {kind: f"{kind}_{settings.feature_set}" for kind in sorted(kinds)}
    if settings.feature_set and snapshot.tables.keys().isdisjoint(names.values()):
        raise DataError(f"Snapshot {snapshot.number} has no feature set with {' or '.join(names.values())}")
    return {kind: table_of(snapshot, name if name in snapshot.tables else kind).made_by for kind, name in names.items()}


def _concept_model(model: str, snapshot: Snapshot, parent: StoredRun | None) -> str | None:
    if parent or not captioner_class(model).uses_concepts:
        return parent.record.concepts if parent else None
    return fingerprint(table_of(snapshot, "concept_model").shards[0].path)
