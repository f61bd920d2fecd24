"""Starts a run, or resumes it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ..models.captioners import CAPTIONERS, captioner_class
from ..models.captioners.vocabulary import SPECIAL, word_list
from ..storage.errors import DataError
from ..storage.examples import Examples, table_of
from ..storage.keys import fingerprint
from ..storage.runs import Run, RunRecord
from ..storage.shards import to_table, vectors
from ..storage.snapshots import Snapshot
from ..storage.store import Store, now
from ..training.data import Targets, data_fingerprint, split_for_training
from ..training.presets import PRESETS
from ..training.settings import TrainSettings
from .runs import StoredRun, coco_caveat, find_run, split_compute, tables_made_by
from .settings import differences, from_dict, override, to_dict
from .step import ComputeSettings, Report, no_report

if TYPE_CHECKING:
    from ..training.loop import Progress

_STATISTICS_SAMPLE = 512
_FREE_OF_PARENT = ("dropout", "patch_dropout")
log = logging.getLogger(__name__)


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


def intend(request: TrainRequest) -> Intent:
    """A run that has the name already is read against its own snapshot, so that it can be resumed."""
    for kind, name, known in (("model", request.model, CAPTIONERS), ("preset", request.preset, PRESETS)):
        if name not in known:
            raise DataError(f"There is no {kind} {name!r}. Use one of: {', '.join(known)}")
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


def train(request: TrainRequest, report: Report = no_report) -> RunRecord:
    """Does nothing if this very run has finished, and refuses a name that belongs to another."""
    intent, store = intend(request), request.store
    compute = split_compute(request.changes)[1]
    compute.hardware()
    run = store.place_for_run(intent.record.run)
    if run.exists() and (changed := differences(identity(run.record()), identity(intent.record))):
        what = "; ".join("other data" if change.startswith("data:") else change for change in changed[:3])
        raise DataError(f"{store} has a different run called {run.name} ({what}). Choose another --name")
    if run.exists() and run.record().state == "finished":
        log.info("%s has already finished, with the same data and settings", run.name)
        return run.record()
    with run.folder.lock("train", seconds=2) as held:
        if not held:
            raise DataError(f"{run.name} is being trained by another process")
        if not run.exists():
            _create(store, run, intent)
        try:
            _set_state(store, run, state="running", error=None)
            fit(store, run, compute, report)
        except Exception as error:
            _set_state(store, run, state="failed", error=str(error))
            raise
        _set_state(store, run, state="finished")
    return run.record()


def assist() -> None:
    """What every process but the first does under torchrun."""
    from ..training.processes import Processes

    while order := Processes.join().gather(None)[0]:
        fit(*order, announce=False)


def dismiss_assistants() -> None:
    from ..training.processes import Processes

    Processes.join().gather(None)


def fit(store: Store, run: Run, compute: ComputeSettings, report: Report = no_report, announce: bool = True) -> None:
    """Trains a run from what its folder says of it."""
    import torch

    from ..training.checkpoints import load_checkpoint, load_weights
    from ..training.loop import Trainer, TrainingData
    from ..training.processes import Processes

    processes, stored = Processes.join(), StoredRun(run)
    if announce:
        processes.gather((store, run, compute))
    settings, snapshot = stored.settings, store.snapshot(stored.record.snapshot)
    train, validation = split_for_training(store, snapshot, settings.validation_images)
    torch.manual_seed(settings.seed)
    model = stored.new_model()
    tags = train.column(store, snapshot, "tags") if model.uses_tags else None
    targets = Targets.encode(train, train.column(store, snapshot, "tokens"), tags, stored.words)
    if settings.shuffled == "tags" and targets.tags is not None:
        np.random.default_rng(settings.seed).shuffle(targets.tags)
    loaders = [stored.loader_in(store, snapshot, examples.images) for examples in (train, validation)]
    if stored.record.parent:
        load_weights(model, load_checkpoint(run, "start.safetensors")[0])
    else:
        model.fit_inputs(loaders[0].sample(_STATISTICS_SAMPLE, torch.device("cpu")))

    def on_epoch(progress: "Progress") -> None:
        _write_tensorboard(run, progress)
        store.refresh_views()

    data = TrainingData(stored.words, targets, loaders[0], loaders[1], validation.references())
    Trainer(run, model, data, settings, compute.hardware(), processes, report, on_epoch).fit()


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


def _create(store: Store, run: Run, intent: Intent) -> None:
    """Everything that the run pins is written first, and `run.json` last."""
    import torch

    from ..training.inputs import InputLoader
    from ..training.retrieval import make_index, save_index

    record, snapshot, parent = intent.record, intent.snapshot, intent.parent
    settings, kind = from_dict(TrainSettings, record.settings), captioner_class(record.model)
    everything = settings.vocabulary.counted_on == "all"
    counted = Examples.read(store, snapshot, ["train", "val", "test"]) if everything else intent.train
    counts = counted.column(store, snapshot, "tokens").flatten().value_counts().to_pylist()
    pairs = ((count["values"], count["counts"]) for count in counts)
    words = word_list(pairs, settings.vocabulary.min_count, parent.words if parent else SPECIAL)
    if len(words) == len(SPECIAL):
        raise DataError(f"No word occurs {settings.vocabulary.min_count} times in train. Lower vocabulary.min_count")
    if kind.uses_tags:
        intent.train.column(store, snapshot, "tags")
    tables, matrix = tables_made_by(record.features, store, snapshot), None
    if kind.uses_concepts:
        if parent is None and table_of(snapshot, "concept_model").made_by["clip"] != record.features["clip"]:
            raise DataError("The concepts were fitted on other CLIP features than this run reads. Build them again")
        concepts = parent.run.table("concept_model") if parent else store.read(snapshot.tables["concept_model"])
        run.save_table("concept_model", concepts)
        matrix = vectors(concepts["weights"])
    index = None
    if kind.uses_retrieval:
        index = make_index(store, snapshot, intent.train, words, record.features["clip"])
        save_index(run, index)
    reads = kind.reads(settings.model)
    sample = InputLoader(store, tables, reads, intent.train.images[:1], matrix, index).sample(1, torch.device("cpu"))
    images = intent.train.images
    trained = [
        to_table(
            "trained",
            {"key": images["key"], "image_id": images["image_id"], "coco": [snapshot.coco] * len(images)},
        )
    ]
    if parent:
        run.folder.write("start.safetensors", parent.run.read_bytes(parent.run.checkpoint()))
        trained.append(parent.run.table("trained"))
    run.save_table("trained", pa.concat_tables(trained))
    run.save_words(words)
    run.save_record(replace(record, widths={name: sample[name].states.shape[1] for name in reads}))


def _set_state(store: Store, run: Run, **changes: Any) -> None:
    run.save_record(replace(run.record(), **changes))
    store.refresh_views()


def _write_tensorboard(run: Run, progress: "Progress") -> None:
    """All the curves in one file, anew each epoch, so that a resumed run shows no point twice."""
    import tempfile
    from pathlib import Path

    from tensorboardX import SummaryWriter

    with tempfile.TemporaryDirectory() as folder:
        with SummaryWriter(folder) as writer:
            for phase, _, step, name, value in progress.curves:
                writer.add_scalar(f"{phase}/{name}", value, step)
        earlier = run.folder.names("tensorboard")
        run.folder.write(
            f"tensorboard/events.out.tfevents.{len(progress.curves):08}",
            next(Path(folder).iterdir()).read_bytes(),
        )
        for name in set(earlier) - {f"events.out.tfevents.{len(progress.curves):08}"}:
            run.folder.remove(f"tensorboard/{name}")
