"""What run a request means: its settings, its data, its features and its name."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ...models import user_code
from ...models.captioners import captioner_class
from ...storage.errors import DataError
from ...storage.examples import table_of
from ...storage.keys import fingerprint
from ...storage.runs import RunRecord
from ...storage.snapshots import Snapshot
from ...storage.store import Store, now
from ...training.data import data_fingerprint
from ...training.settings import TrainSettings
from ..settings import differences, from_dict, override, to_dict
from ..stages.clean import rule_of
from .family import Family, family_of
from .request import TrainRequest, check_names, is_asked_for, resolved
from .selection import Selection, pinned_selection, select, training_examples
from .stored import LATEST, Split, StoredRun, coco_caveat, find_run, split_compute

__all__ = ["Intent", "TrainRequest", "check_names", "identity", "intend", "is_asked_for", "plan", "resolved"]

_SHAPE = ("model.", "adapter.")
_FREE_OF_PARENT = ("model.dropout", "model.patch_dropout", "model.most_patches")
_IDENTITY = ("model", "features", "concepts", "data", "parent", "condition", "cleaning", "tagging", "code")


@dataclass(frozen=True)
class Intent:
    """A run as it would be made now."""

    request: TrainRequest  # resolved, and with the name of the run that it means if that exists
    settings: TrainSettings
    train: Split
    validation: Split
    data: str  # the fingerprint of those two
    parent: StoredRun | None

    @property
    def family(self) -> Family:
        return family_of(self.request.model)

    @property
    def snapshot(self) -> Snapshot:
        return self.train.snapshot

    def feature_tables(self) -> dict[str, str]:
        """By kind, the name of each table of features that a run with no parent reads."""
        feature_set = self.settings.feature_set
        in_set = {kind: f"{kind}_{feature_set}" for kind in self.family.feature_kinds(self.settings)}
        if feature_set and self.snapshot.tables.keys().isdisjoint(in_set.values()):
            raise DataError(f"Snapshot {self.snapshot.number} has no feature set with {' or '.join(in_set.values())}")
        return {kind: name if name in self.snapshot.tables else kind for kind, name in in_set.items()}

    @cached_property
    def record(self) -> RunRecord:
        """Raises if the snapshot lacks a table that the run needs."""
        request, snapshot, parent = self.request, self.snapshot, self.parent
        needed = self.family.training_tables()
        if parent:
            features, concepts = parent.record.features, parent.record.concepts
        else:
            features = {kind: table_of(snapshot, name).made_by for kind, name in self.feature_tables().items()}
            uses_concepts = "concept_model" in needed
            concepts = fingerprint(table_of(snapshot, "concept_model").shards[0].path) if uses_concepts else None
        is_own = user_code.is_reference(request.model)
        record = RunRecord(
            run="",
            model=request.model,
            snapshot=snapshot.number,
            preset=request.preset,
            changes={key: str(value) for key, value in split_compute(request.changes)[0].items()},
            settings=to_dict(self.settings),
            features=features,
            concepts=concepts,
            widths={},
            data=self.data,
            caveat=coco_caveat(features, snapshot),
            parent=parent.run.folder.url if parent else None,
            created=now(),
            condition=request.condition,
            cleaning=rule_of(table_of(snapshot, "tokens")) if "tokens" in needed else None,
            tagging=fingerprint(table_of(snapshot, "tags").made_by) if "tags" in needed else None,
            code=user_code.revision_of(captioner_class(request.model)) if is_own else None,
        )
        return replace(record, run=request.name or f"{_stem(request.model)}-{fingerprint(identity(record))[:8]}")

    def differences_from(self, other: RunRecord) -> list[str]:
        """Nothing, if that is this very run."""
        if self.record.tagging and not other.tagging:
            other = replace(other, tagging=_tagging_of(other, self.train.store) or self.record.tagging)
        return differences(identity(other), identity(self.record))


def intend(request: TrainRequest) -> Intent:
    """Raises unless the store has the tables that the run needs."""
    intent = plan(request)
    intent.record  # noqa: B018
    return intent


def plan(request: TrainRequest) -> Intent:
    """Needs no features. A run that this request made earlier keeps its settings, though the presets may change."""
    request = resolved(request)
    named = request.named_run()
    if request.name == LATEST and not named:
        raise DataError(f"{LATEST} means the newest finished run, so it cannot be a run's name. Choose another --name")
    planner = _Planner(request, named)
    earlier = [named] if named else [] if request.name else _unnamed_runs(request)
    for record in earlier:
        if is_asked_for(record, request):
            intent = planner.intent(from_dict(TrainSettings, record.settings), record.run)
            if named or _is_same(intent, record):
                return intent
    intent = planner.intent(planner.todays_settings(), request.name)
    same = next((record for record in earlier if _is_same(intent, record)), None)
    return planner.intent(intent.settings, same.run) if same else intent


def identity(record: RunRecord) -> dict[str, Any]:
    """What makes two runs the same one. A setting that is newer than a run counts as its default."""
    settings = to_dict(from_dict(TrainSettings, record.settings))
    return {name: getattr(record, name) for name in _IDENTITY} | {"settings": settings}


class _Planner:
    """Reads the data once for all the settings that are tried. An unfinished run is read in its own snapshot."""

    def __init__(self, request: TrainRequest, named: RunRecord | None) -> None:
        self.request = request
        self.store = request.store
        self.snapshot = self.store.snapshot(named.snapshot if named and named.state != "finished" else None)
        self.parent = StoredRun(find_run(request.parent, self.store)) if request.parent else None
        self.selection = self._selection(named)
        self.splits: dict[int, tuple[Split, Split, str]] = {}

    def intent(self, settings: TrainSettings, name: str | None) -> Intent:
        return Intent(replace(self.request, name=name), settings, *self._data(settings.validation_images), self.parent)

    def todays_settings(self) -> TrainSettings:
        request, parent = self.request, self.parent
        changes, compute = split_compute(request.changes)
        on_gpu = compute.hardware().device.type == "cuda"
        train = self._data(TrainSettings.validation_images)[0]
        settings = family_of(request.model).preset(request.preset, len(train.examples), train, on_gpu)
        if settings.adapter is None and any(key.startswith("adapter.") for key in changes):
            raise DataError(f"Only vlm has adapter settings, and this is {request.model}")
        if parent is None:
            return override(settings, changes)
        if parent.record.model != request.model:
            raise DataError(f"{parent.run.name} is a {parent.record.model} run, so only that model can start from it")
        gentler = replace(settings.xe, rate=settings.xe.rate / 4)
        inherited = replace(settings, model=parent.settings.model, adapter=parent.settings.adapter, xe=gentler)
        if "clip" not in parent.record.features:
            inherited = replace(inherited, decode=replace(inherited.decode, rerank=0))  # it reads its parent's features
        if not parent.settings.decode.has_shortlist:
            inherited = replace(inherited, decode=replace(inherited.decode, shortlist=0))
        settings = override(inherited, changes)
        changed = differences(to_dict(inherited), to_dict(settings))
        if fixed := [each for each in changed if each.startswith(_SHAPE) and not each.startswith(_FREE_OF_PARENT)]:
            raise DataError(f"A run that starts from another keeps its shape, so this cannot change: {fixed[0]}")
        return settings

    def _selection(self, named: RunRecord | None) -> Selection | None:
        condition = self.request.condition
        if named and (named.snapshot, named.condition) == (self.snapshot.number, condition):
            return pinned_selection(self.store.run(self.request.name or ""))
        return select(self.store, self.snapshot, condition) if condition else None

    def _data(self, validation_images: int) -> tuple[Split, Split, str]:
        if validation_images not in self.splits:
            parts = training_examples(self.store, self.snapshot, validation_images, self.selection)
            train, validation = (Split(self.store, self.snapshot, examples) for examples in parts)
            self.splits[validation_images] = train, validation, data_fingerprint(*parts)
        return self.splits[validation_images]


def _is_same(intent: Intent, record: RunRecord) -> bool:
    try:
        return intent.data == record.data and not intent.differences_from(record)
    except DataError:  # the snapshot no longer has a table that the run read
        return False


def _unnamed_runs(request: TrainRequest) -> list[RunRecord]:
    """The model's runs that capmill named, the finished ones first."""
    made_up = re.compile(rf"{re.escape(_stem(request.model))}-[0-9a-f]{{8}}")
    runs = [request.store.place_for_run(name) for name in request.store.root.names("runs") if made_up.fullmatch(name)]
    records = [replace(run.record(), run=run.name) for run in runs if run.exists()]
    return sorted((record for record in records if not record.imported), key=lambda record: record.state != "finished")


def _stem(model: str) -> str:
    """What a run's name starts with: the model, or the class of a user's own."""
    return model.rpartition(":")[2].lower().strip("_")


def _tagging_of(record: RunRecord, store: Store) -> str | None:
    """Format 1 did not record what made a run's tags, but its snapshot knows."""
    tags = store.snapshot(record.snapshot).tables.get("tags") if record.snapshot in store.numbers() else None
    return fingerprint(tags.made_by) if tags else None
